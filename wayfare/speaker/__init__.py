"""A speaker based on VTInstructor: it generates the instruction for a trajectory. Only the model modules need torch."""
