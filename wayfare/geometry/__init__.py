"""Coordinate frames, camera projection and odometry, shared by agents, datasets and trainers."""
