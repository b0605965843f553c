"""Classifies an English question's intent with weighted regular expressions."""

import functools
import re
from typing import NamedTuple

from wayfare.npc.query import QuestionKind

_COLORS = (
    "red|orange|yellow|green|blue|purple|violet|pink|brown|black|white|gr[ae]y|beige|cream|tan|silver|gold|golden|teal"
    "|navy|turquoise|maroon|ivory"
)
_MATERIALS = (
    "wood|wooden|metal|metallic|steel|iron|plastic|glass|leather|fabric|cloth|ceramic|porcelain|stone|marble|granite"
    "|wicker|rattan|velvet|oak|paper|canvas|rubber|cotton|wool|brass|chrome"
)
_ROOMS = (
    "kitchen|bedroom|bathroom|restroom|hallway|hall|corridor|office|library|gym|closet|garage|lounge|entryway|foyer"
    "|lobby|balcony|porch|pantry|(?:living|dining|laundry|storage|game|tv|study|resting|family|sports) (?:room|area)"
)
_SHAPES = "round|rounded|square|rectangular|circular|oval|cylindrical|boxy|curved|triangular|l-shaped"
_TEXTURES = "smooth|rough|soft|striped|stripes|plain|glossy|shiny|matte|woven|checked|dotted|floral|grained|tiled"

# The pattern that identifies each attribute topic.
_TOPICS = {
    "room": rf"rooms?|(?:part|area|section) of|(?:what|which) area|{_ROOMS}",
    "floor": r"(?:which|what|same|another|different|this|that|my|other|upper|lower|top|ground|first|second|third) "
    r"(?:floor|level)|stor(?:e?y|ies|eys)|upstairs|downstairs|basement|attic",
    "color": rf"colou?r\w*|hue|shade|tone|tint|dark|darker|lighter|bright|painted|{_COLORS}",
    "material": rf"materials?|made|built (?:of|from)|construct\w+|upholster\w+|{_MATERIALS}",
    "texture": rf"textur\w+|pattern\w*|finish|surface|feels?|{_TEXTURES}",
    "shape": rf"shape\w*|form|outline|geometry|{_SHAPES}",
    "size": r"size\w*|big|bigger|small|smaller|large|larger|tall|short|wide|narrow|height|width|dimensions?|tiny|huge",
    "placement": r"place(?:d|ment)|position\w*|mounted|hang\w*|hung|sit(?:s|ting)?|stand(?:s|ing)?|rest(?:s|ing) on"
    r"|against|corner|middle|cent(?:er|re)|on top|on (?:the|a) (?:floor|wall|ground|table|shelf|counter|ceiling)",
    "nearby": r"near|nearby|next to|beside|besides|around|close to|close by|adjacent|surround\w*|neighbou?r\w*"
    r"|vicinity|alongside|landmarks?|by (?:the|a)|under\w*|above|below|behind|beneath|opposite|between|closest",
    "kind": r"(?:kind|type|sort|style|category|variety) of(?! (?:room|material|colou?r|shape|texture|pattern|surface))"
    r"|(?:what|which) (?:kind|type|sort|style)(?! of)|used for",
    "description": r"descri\w+|looks? like|appearance|details?|features?|characteristics?|attributes?|properties"
    r"|recogni[sz]e|identify|distinguish\w*|distinctive|special|unique|apart|more about|everything|information",
}
TOPICS = tuple(_TOPICS)


def _compile_word_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


_TOPIC_PATTERNS = {topic: _compile_word_pattern(pattern) for topic, pattern in _TOPICS.items()}
_WHERE = _compile_word_pattern(r"where|whereabouts|locat\w+|coordinates?")

_SELF = r"(?:i|we)"
_OPEN_QUESTION = r"(?:what|which|where|how)(?! (?:i|we|you|about)\b)"
_MOTION = (
    r"go|going(?! to be)|gone|head|heading|headed|walk\w*|move|moves|moving|turn|turns|turning|proceed\w*|continu\w+"
    r"|travel\w*|climb\w*|descend\w*|enter\w*|exit\w*|leave|follow|following|explor\w+|cross|crossing|veer\w*|steps?"
    r"|backtrack\w*|retrace|rotate|advance|pass|passed|overshoot|overshot|keep (?:on|straight|left|right|\w+ing)|stay"
    r"|return|ascend|wander\w*|reverse|swing|stick (?:to|with)|bear|action|(?:need|use|take) the stair\w*"
    r"|(?:carry|press|push) on|cut (?:through|across)|double back|(?:change|switch) (?:floors?|levels?|rooms?)"
)
_PASSAGE = r"stair\w*|doors?|doorways?|corridors?|hall\w*|junction|fork|opening|passage\w*|intersection|landing"
_COURSE = rf"way|direction|path|route|track|turn|{_PASSAGE}"

# (weight, pattern) features for each kind. Each feature counts at most once.
_FEATURES: dict[QuestionKind, list[tuple[float, str]]] = {
    "attribute": [
        (1.5, "|".join(_TOPICS.values())),
        (2, _OPEN_QUESTION),
        (1, r"(?:what|which)(?: \w+){0,2} (?:room|floor|level|area|part)|where(?:'s| is| are)"),
        (1, r"^is (?:it|there)(?! th(?:is|at)| one of th[eo]se)|its"),
        (2, r"an? (?:\w+ ){1,2}or an?"),
        (3, r"(?:what|which)(?:'s| is)?(?: \w+){0,2} (?:colou?r|material|shape|texture|pattern|kind|type|sort|size)"),
        (3, r"describe(?! the (?:way|route|path))|description of|looks? like(?! the| it| what)"
            r"|(?:tell|know)(?: \w+){0,2} about"),
        (3, r"(?:supposed|meant|going) to be(?! \w+ing)|should(?: \w+){1,3} be(?! \w+ing)"
            r"|(?:look|looking|searching|watch|out) for (?:an?|some\w*)"),
        (2, r"(?:does|do) (?!i |we )(?:\w+ ){1,4}have|made (?:of|from|out)|(?:confirm|true|say|know) that (?:it|the)"
            r"|(?:left|right) of"),
        (2, rf"(?:is|was) .{{0,60}} (?:{_COLORS}|{_MATERIALS}|{_SHAPES}|{_TEXTURES})(?=\W*$| or\b)"),
    ],
    "route": [
        (5, _MOTION),
        (5, r"(?<!by the )(?<!any )way(?! (?:it|to (?:recogni|identi|tell|disting|descri)\w*))|directions?|routes?"
            r"|paths?|short ?cuts?|detour"),
        (5, r"navigat\w+|guid\w+|leads?|steer\w*|(?:direct|point|take|get|bring|send|talk|route) me|instructions"),
        (5, r"track|course|lost|stuck|dead end|from (?:here|(?:this|my) \w+|where i)|bearings?|waypoints?|circles"
            r"|closer|warmer|nearer|f[au]rther(?! up)"),
        (5, r"where (?:to|next|now)|now (?:where|what)|what(?:'s)? (?:now|next)|next(?! to)|after (?:this|that)"
            rf"|what (?:(?:do|should|shall) {_SELF}|to) do|is it behind me|(?:left|right) of (?:me|here)"),
        (5, r"(?:get|getting) (?:to|there|out|back|past|around|over|up\w*|down\w*)|reach|reaching|approach|arrive at"),
        (5, r"how (?:far|close|many met\w+|much longer)|far (?:away|from me)|too far|left or|right or|up or down"
            r"|or (?:(?:to|on) (?:my|the) )?(?:left|right|behind me)"
            r"|am i (?:close|near|nearby)(?=\W*$)|am i (?:\w+ )?far"),
        (5, rf"(?:how|help)(?: \w+){{0,3}} (?:find|finding|locate)|where(?: \w+)? should {_SELF}|which (?:{_PASSAGE})"),
        (3, rf"(?:should|shall|do|must|can|could) {_SELF}(?: \w+)? (?:take|use|try|face|search|check the)"
            rf"|(?:to|{_SELF}) take"),
        (2.5, rf"(?:(?:should|shall|must) {_SELF}|do {_SELF} (?:need|have) to|how (?:do|can|could) {_SELF})"
            r"(?! (?:\w+ )?(?:stop|expect|look\w* for|recogni\w+|tell|know|identify|spot))|recommend|suggest|advise"),
        (1.5, r"left|(?<!the )right(?! (?:one|here|there|now|in|next))|straight|forwards?|onwards?|back|through|up"
            r"|down|behind me"),
        (1, _PASSAGE),
        (6, rf"(?:right|correct|wrong) (?:{_COURSE})|(?:through|down|up|along|into) (?:this|that|these|those|here)"),
    ],
    "disambiguation": [
        (-3, _OPEN_QUESTION),
        (3, r"(?<!on )(?<!in )(?:this|these|those)(?! (?:floor|level|stor\w+|room|house|area|building|part|side))"
            r"|(?:is|was|isn't|does|could|would|might|about|mean|at|want) that|that (?:one|is|it)|that's|here"
            r"|(?<!is )(?<!are )there(?! is| are|'s)"),
        (3, r"(?:of|before|beside|near|by|facing|(?:next|close\w*|nearest) to) (?:me|us)|ahead|visible|nearest|closest"
            r"|in (?:my |the |this )?(?:view|sight|frame|image)|(?:on|to) my (?:left|right)"
            r"|my (?:\w+ )?(?:camera|view)"),
        (3, rf"{_SELF}(?:'m| am|'re| are| can| just|'ve| have| now| currently)* (?:see|seeing|saw|spot\w*|found"
            r"|facing|got|looking at|standing|pointing|approaching|staring|reached|arrived|notice\w*|at|beside"
            r"|next to|in front)"),
        (2.5, r"(?:right|correct|wrong|intended) (?!room|floor|level|colou?r|side|or|of|now)\w+|correct|match\w*|fits?"
            r"|(?:it|this|that|be|found|at|reached) (?:the|my|our|your) (?:one|target|goal|destination|object)|yours"
            r"|(?<!of )(?<!to )(?<!from )(?<!near )(?:the|my|our|your) (?:target|goal|one)(?=\W*$)"),
        (1, r"(?:this|that) (?:\w+ ){0,3}it(?=\W*$)"),
        (1.5, r"you(?:'re| are| were)? (?:mean|meant|want\w*|need|had in mind|have in mind|asked|after|referr\w+"
            r"|talking|described|sent)|(?:looking|searching) for(?=\W*$)|confirm\w*|verify|check"),
        (5, rf"(?:have|did) {_SELF} (?:\w+ )?(?:found|find|reach\w*|arrive\w*|got|get it|made|make it|locate\w*|spot\w*"
            r"|succe\w+|pick\w*|identif\w+|complete\w*|finish\w*)|stop|found it|(?:search|task) (?:over|done|complete)"
            r"|(?:am i|are we) (?:\w+ )?(?:there|done|finished|right|correct|at|close enough)|mission|bingo"),
    ],
}  # fmt: skip
_COMPILED_FEATURES = {
    kind: [(weight, _compile_word_pattern(pattern)) for weight, pattern in features]
    for kind, features in _FEATURES.items()
}
_PRIOR_SCORES = {"attribute": 1.0}
_CONTEXT_WEIGHT = 0.4
"""Weight of a match outside the interrogative clause."""
_CLAUSE_END = re.compile(
    r"(?<=[.?!;:])\s|(?:,| -+|—|,? (?:so|but))\s*(?=(?:is|are|am|do|does|did|can|could|should|wh\w+|how)\b)"
)
_TRAILING_CLAUSE = re.compile(r"(?<=\w),? (?:or (?:should|shall|must) |(?:when|once|so that|because) )(?:i|we)\b.*")


class QuestionIntent(NamedTuple):
    """A question's kind. Only attribute questions have `topics`, which are a subset of `TOPICS`."""

    kind: QuestionKind
    topics: tuple[str, ...] = ()


def extract_topics(question: str) -> tuple[str, ...]:
    """Return the topics of an attribute question, or ("description",) if it names none."""
    text = _normalize_text(question)
    topics = [topic for topic, pattern in _TOPIC_PATTERNS.items() if pattern.search(text)]
    if _WHERE.search(text):
        topics = ["room", *topics] if topics else ["room", "placement"]
    return tuple(dict.fromkeys(topics)) or ("description",)


@functools.lru_cache(1024)
def classify_question(question: str) -> QuestionIntent:
    """Return a question's intent. As in VL-LN, "Where is it?" is an attribute question, not a route question."""
    text = _normalize_text(question)
    # The last interrogative clause has the most weight, as in "I see two chairs. Which room is it in?".
    clauses = _CLAUSE_END.split(text)
    main_clause = next((clause for clause in reversed(clauses) if "?" in clause), text)
    # Drop a trailing alternative or reason, as in "Is this it, or should I go on?".
    main_clause = _TRAILING_CLAUSE.sub("", main_clause)
    context = text.replace(main_clause, " ")

    def compute_score(kind: QuestionKind) -> float:
        # Attribute words in other clauses describe what the agent sees, not what it asks.
        context_weight = 0 if kind == "attribute" else _CONTEXT_WEIGHT
        weights = []
        for weight, pattern in _COMPILED_FEATURES[kind]:
            if pattern.search(main_clause):
                weights.append(weight)
            elif weight > 0 and pattern.search(context):
                weights.append(weight * context_weight)
        return _PRIOR_SCORES.get(kind, 0) + sum(weights)

    kind = max(_COMPILED_FEATURES, key=compute_score)
    if kind != "attribute":
        return QuestionIntent(kind)
    questions = " ".join(clause for clause in clauses if "?" in clause)
    return QuestionIntent(kind, extract_topics(questions or text))


def _normalize_text(question: str) -> str:
    return " ".join(question.lower().replace("’", "'").split())
