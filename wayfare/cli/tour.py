"""`wayfare tour`."""

from wayfare.cli._results import print_table
from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.pipeline import make_tours
from wayfare.errors import WayfareError
from wayfare.utils.progress import get_console
from wayfare.viz.tours import write_tour_pages

Config = TourConfig


def run(config: TourConfig) -> None:
    output = get_console()
    reused_sources: list[str] = []
    summary = make_tours(config, reused_sources.append)
    if reused_sources:
        output.print(f"Reused the stored stages of {len(reused_sources)} of {len(config.videos)} videos.")
    failures = [video.error for video in summary.videos if video.error]
    page = write_tour_pages(config.out, summary)
    if len(failures) < len(summary.videos):
        total = summary.total
        print_table(
            ("data", "frames", "trajectories"),
            (
                (kind, f"{frame_count:,} ({frame_count / total.frames:.0%})", f"{trajectory_count:,}")
                for kind, frame_count, trajectory_count in total.list_training_modes()
            ),
        )
        output.print(
            f"videos {len(summary.videos) - len(failures)}, shots {total.shots}, turning points {total.turns}, "
            f"clips reconstructed {total.clips - total.failed_clips} of {total.clips}, pieces {total.pieces}"
        )
        if total.refused_texts:
            output.print(f"The LLM invented rooms or objects in {total.refused_texts} texts, so templates wrote those.")
        for video in summary.videos:
            if not (video.error or video.counts.descriptions):
                output.print(f"{video.source} gave nothing: it has no shot of some seconds in which the camera moves.")
        output.print(f"The report is {page}")
    if failures:
        raise WayfareError("\n".join([f"{len(failures)} of {len(config.videos)} videos failed.", *failures]))
