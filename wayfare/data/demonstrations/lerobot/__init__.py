"""VL-LN's `traj_data` format: one LeRobot v2.1-style dataset per scan, with one image file per frame."""
