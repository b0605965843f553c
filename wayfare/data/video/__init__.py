"""Video decoding and visual odometry."""
