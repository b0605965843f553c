"""Learning algorithms that several trainers share."""
