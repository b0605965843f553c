"""Visualization of runs: videos, HTML reports and paired comparisons, built from records, and interactive play."""

from wayfare.viz.comparison import Comparison, compare
from wayfare.viz.report import write_report
from wayfare.viz.table_formats import format_table
from wayfare.viz.tables import ResultsTable, build_table
from wayfare.viz.videos import write_videos

__all__ = ["Comparison", "ResultsTable", "build_table", "compare", "format_table", "write_report", "write_videos"]
