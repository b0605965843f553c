"""Room-tour videos as training data. `read_tours` needs neither torch nor pycolmap."""

from wayfare.data.tours.loader import read_tours
from wayfare.data.tours.trajectories import ActionTrajectory, DescriptionTrajectory, TourDecision, Tours, TourView

__all__ = ["ActionTrajectory", "DescriptionTrajectory", "TourDecision", "TourView", "Tours", "read_tours"]
