"""`wayfare speak`."""

from wayfare.cli._results import print_scores
from wayfare.speaker.output import INSTRUCTIONS_FILE, read_generated_instructions
from wayfare.speaker.speaking import SpeakConfig, speak
from wayfare.utils.progress import METRIC_LABELS, get_console

Config = SpeakConfig

_LABELS = {
    **{"bleu_1": "BLEU-1", "bleu_4": "BLEU-4", "rouge_l": "ROUGE-L", "cider": "CIDEr"},
    **{"meteor": "METEOR", "spice": "SPICE"},
    **{"turn_accuracy": "turn words", "reference_turn_accuracy": "turn words of the references"},
}


def run(config: Config) -> None:
    result = speak(config)
    output = get_console()
    if result["reused_routes"]:
        output.print(f"Reused the instructions of {result['reused_routes']:,} of {result['routes']:,} routes.")
    if result["routes"] == 1:
        output.print("\n".join(read_generated_instructions(config.out)[0].instructions), style="bold")
    rows = [(_LABELS[name], result, name) for name in result["metrics"]]
    for version, scores in result.get("follower", {}).items():
        rows += [(f"follower's {METRIC_LABELS[name]}, {version}", scores, name) for name in ("sr", "spl")]
    print_scores(rows)
    for name, reason in result["unavailable"].items():
        output.print(f"Unavailable, {_LABELS[name]}: {reason}")
    if result["generated"]:
        output.print("The data is generated, so these are not Matterport3D scores.")
    if stationary_routes := result["still"]:
        output.print(
            f"{len(stationary_routes):,} routes have no motion and were left out, such as {stationary_routes[0]}."
        )
    if "filter" in result:
        output.print("The filter keeps {kept:,} of {judged:,} instructions.".format_map(result["filter"]))
    if "split" in result:
        output.print("The new split has {episodes:,} episodes, in {file}".format_map(result["split"]))
    output.print(f"The instructions are in {config.out / INSTRUCTIONS_FILE}")
