"""The built-in benchmarks. Adding another takes one `register_benchmark` call."""

from dataclasses import replace
from functools import partial

from wayfare.tasks import submissions
from wayfare.tasks.continuous.habitat_splits import read_habitat_split
from wayfare.tasks.graph import metrics as graph_metrics
from wayfare.tasks.graph import readers as graph_readers
from wayfare.tasks.layouts import DatasetLayout
from wayfare.tasks.registry import Benchmark, GraphRules, SubmissionFormat, register_benchmark
from wayfare.tasks.releases import Release

_OLD_HEADINGS = (
    "These are {} episodes, whose start headings differ from those of R2R-CE v1-3. Compare with scores on {}."
)
register_benchmark(
    Benchmark(
        name="r2r",
        layout=DatasetLayout(
            patterns=(
                "datasets/R2R_VLNCE_v1-3_preprocessed/{split}/{split}",
                "datasets/R2R_VLNCE_v1-3/{split}/{split}",
                "vln_ce/raw_data/r2r/{split}/{split}",  # InternNav
                "datasets/r2r/{split}/{split}",  # StreamVLN
                "eval_data/r2r/{split}/{split}",  # SimpleVLN
                "datasets/R2R_VLNCE_v1-3_preprocessed_BERTidx/{split}/{split}_bertidx",
                "datasets/R2R_VLNCE_v1-2_preprocessed/{split}/{split}",
                "datasets/R2R_VLNCE_v1-2/{split}/{split}",
                "datasets/R2R_VLNCE_v1-2_preprocessed_BERTidx/{split}/{split}_bertidx",  # ETPNav
                "datasets/vln/mp3d/r2r/v1/{split}/{split}",  # habitat-lab
            ),
            split_patterns={
                "envdrop": ("datasets/envdrop/envdrop",),
                "scalevln": ("datasets/scalevln/scalevln_subset_150k",),
            },
            published_sizes={"train": (10819,), "val_seen": (778,), "val_unseen": (1839,), "test": (3408,)},
            truth_turn=15,
        ),
        read_episodes=read_habitat_split,
        releases=(
            Release(
                name="R2R-CE v1-3",
                path_pattern="R2R_VLNCE_v1-3",
                start_digests={
                    10819: "bb25e30c639aa880c722ecb1ccd30615",
                    778: "bf7f135550c9ae2d2d6430f4ba545118",
                    1839: "1afa4334c9428ed7af1120c8b6cbc384",
                    3408: "5979a310386604d49a8f45147dc7a2ab",
                },
            ),
            Release(
                name="R2R-CE v1-2", path_pattern="R2R_VLNCE_v1-2", departure=_OLD_HEADINGS.format("R2R-CE v1-2", "v1-2")
            ),
            Release(
                name="R2R-CE v1 (habitat-lab)",
                path_pattern="vln/mp3d/r2r/v1/",
                departure=_OLD_HEADINGS.format("habitat-lab's R2R", "that copy"),
            ),
            Release(name="ScaleVLN (StreamVLN's subset)", path_pattern="scalevln_subset_150k"),
        ),
        has_instructions=True,
        submission=SubmissionFormat(
            file_name="submission.json",
            write=lambda records, *_: submissions.encode_r2r_submission(records),
            is_server_closed=True,
        ),
    )
)
register_benchmark(
    Benchmark(
        name="rxr",
        layout=DatasetLayout(
            patterns=(
                "datasets/RxR_VLNCE_v0/{split}/{split}_{role}",
                "vln_ce/raw_data/rxr/{split}/{split}_{role}",  # InternNav
                "vln_ce/raw_data/rxr/{split}/{split}_{role}_en",
                "datasets/rxr/{split}/{split}_{role}",  # StreamVLN
                "datasets/rxr/{split}/{split}_{role}_en",
                "eval_data/rxr/{split}/{split}_{role}",  # SimpleVLN
                "eval_data/rxr/{split}/{split}_{role}_en",
                "datasets/RxR_VLNCE_v0_enc_xlmr/{split}/{split}_{role}",  # ETPNav
            ),
            published_sizes={"val_unseen": (11006, 3669)},
            truth_turn=30,
        ),
        read_episodes=read_habitat_split,
        releases=(Release(name="RxR-CE v0", path_pattern="RxR_VLNCE_v0|(^|/)rxr/"),),
        has_instructions=True,
        languages=("en", "hi", "te"),
        submission=SubmissionFormat(
            file_name="submission.jsonl",
            write=lambda records, *_: submissions.encode_rxr_submission(records),
            is_server_closed=True,
        ),
    )
)
register_benchmark(
    Benchmark(
        name="pointnav",
        layout=DatasetLayout(patterns=("datasets/pointnav/*/*/{split}/{split}",)),
        read_episodes=read_habitat_split,
        releases=(Release(name=r"PointNav \1 \2", path_pattern=r"pointnav/([^/]+)/(v\d+)/"),),
        has_hidden_goals=False,
    )
)

_HM3D_V1 = Release(name="HM3D ObjectNav v1", path_pattern="objectnav[/_]hm3d[/_]v1/")
_HM3D_V2 = Release(name="HM3D ObjectNav v2", path_pattern="objectnav[/_]hm3d[/_]v2/")
_OVON = Release(name="HM3D-OVON", path_pattern="(^|[/_])ovon/")
_OTHER_OBJECTNAV = Release(name=r"ObjectNav \1 \2", path_pattern=r"objectnav/([^/]+)/(v\d+)/")


def _list_object_releases(preset: str) -> tuple[Release, ...]:
    """Return the releases in ObjectNav's format, with a departure on those that were made for another preset."""
    releases = []
    for release, own_preset in (
        (_HM3D_V1, "objectnav"),
        (_HM3D_V2, "objectnav-hm3d-v2"),
        (_OVON, "ovon"),
        (_OTHER_OBJECTNAV, "objectnav"),
    ):
        departure = f"These episodes were made for the body, navmesh and success distance of --task {own_preset}."
        releases.append(release if own_preset == preset else replace(release, departure=departure))
    return tuple(releases)


_OVON_DIRECTORIES = ("datasets/ovon/hm3d/v1", "datasets/ovon/hm3d")
_OBJECT_LAYOUTS = {
    "objectnav": DatasetLayout(
        patterns=(
            "datasets/objectnav/*/*/{split}/{split}",
            "datasets/objectnav_*/{split}/{split}",  # InternNav, and the archives' own names
            "datasets/objectnav/*/{split}/{split}",
        ),
        goals="category",
    ),
    "objectnav-hm3d-v2": DatasetLayout(
        patterns=(
            "datasets/objectnav/hm3d/v2/{split}/{split}",
            "datasets/objectnav_hm3d_v2/{split}/{split}",
            "datasets/objectnav/hm3d/objectnav_hm3d_v2/{split}/{split}",
        ),
        goals="category",
    ),
    "ovon": DatasetLayout(
        patterns=tuple(f"{directory}/{{split}}/{{split}}" for directory in _OVON_DIRECTORIES),
        split_patterns={
            "val_unseen": tuple(f"{directory}/val_unseen/val_unseen_hard" for directory in _OVON_DIRECTORIES),
            "val_seen_synonyms": tuple(
                f"{directory}/val_seen_synonyms/val_unseen_easy" for directory in _OVON_DIRECTORIES
            ),
        },
        goals="category",
    ),
}
for _name, _layout in _OBJECT_LAYOUTS.items():
    register_benchmark(
        Benchmark(name=_name, layout=_layout, read_episodes=read_habitat_split, releases=_list_object_releases(_name))
    )
for _name in ("iign", "ign"):
    register_benchmark(
        Benchmark(
            name=_name,
            layout=DatasetLayout(patterns=(f"raw_data/mp3d/{{split}}/{{split}}_{_name}",), goals="instance"),
            read_episodes=read_habitat_split,
            releases=(Release(name="VL-LN Bench", path_pattern="raw_data/mp3d/"),),
            has_instructions=True,
        )
    )


def list_graph_patterns(name: str, *stems: str, other_directories: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return the patterns of a graph benchmark's files in the layouts of Wayfare, NaviLLM and DUET."""
    base_directories = (f"datasets/{name}", name)
    duet_directories = (
        f"{directory}/annotations{child}" for directory in base_directories for child in ("", "/bert_enc")
    )
    return tuple(
        f"{directory}/{stem}"
        for directory in (*base_directories, *duet_directories, *other_directories)
        for stem in stems
    )


register_benchmark(
    Benchmark(
        name="r2r-graph",
        layout=DatasetLayout(
            patterns=list_graph_patterns(
                "R2R", "R2R_{split}", "R2R_{split}_enc", "FGR2R_{split}", other_directories=("tasks/R2R/data",)
            ),
            published_sizes={"val_seen": (1021, 1020), "val_unseen": (2349,)},
            suffixes=(".json", ".jsonl"),
        ),
        read_episodes=partial(graph_readers.read_graph_split, graph_readers.R2RItem),
        graph=GraphRules(),
        submission=submissions.create_graph_format(submissions.format_r2r_entry),
    )
)
register_benchmark(
    Benchmark(
        name="reverie",
        layout=DatasetLayout(
            patterns=list_graph_patterns(
                "REVERIE", "REVERIE_{split}", "REVERIE_{split}_enc", other_directories=("tasks/REVERIE/data",)
            ),
            published_sizes={"val_seen": (1423,), "val_unseen": (3521,)},
            suffixes=(".json", ".jsonl"),
        ),
        read_episodes=partial(graph_readers.read_graph_split, graph_readers.ReverieItem),
        graph=GraphRules(has_objects=True, succeeds_at_ends=True, compute_metrics=graph_metrics.compute_grounding),
        submission=submissions.create_graph_format(submissions.format_reverie_entry),
    )
)
register_benchmark(
    Benchmark(
        name="soon",
        layout=DatasetLayout(
            patterns=list_graph_patterns(
                "SOON",
                "{split}",
                "SOON_{split}",
                "{split}_enc_pseudo_obj_ade30k_label",
                "{split}_enc_pseudo_obj_label",
                "{split}_enc",
            ),
            suffixes=(".jsonl",),
            aliases={"val_seen": "val_unseen_instrs", "val_unseen": "val_unseen_house", "test": "test_v2"},
        ),
        read_episodes=partial(graph_readers.read_graph_split, graph_readers.SoonItem),
        graph=GraphRules(
            has_objects=True,
            compute_metrics=graph_metrics.compute_grounding,
            get_leaderboard_ids=submissions.get_soon_submission_ids,
        ),
        submission=submissions.create_graph_format(submissions.format_soon_entry, submissions.get_soon_submission_ids),
    )
)
register_benchmark(
    Benchmark(
        name="cvdn",
        layout=DatasetLayout(
            patterns=list_graph_patterns("CVDN", "{split}", "{split}_cleaned", other_directories=("tasks/NDH/data",)),
            published_sizes={"val_seen": (382,), "val_unseen": (907,)},
            suffixes=(".json",),
        ),
        read_episodes=partial(graph_readers.read_graph_split, graph_readers.CvdnItem),
        graph=GraphRules(seeks_ends=True, compute_metrics=graph_metrics.compute_goal_progress),
        submission=submissions.create_graph_format(submissions.format_cvdn_entry),
    )
)
