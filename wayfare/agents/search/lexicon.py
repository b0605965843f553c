"""English vocabulary for attributes and rooms. The tables are model-written and independent of the oracle's."""

import functools
import re

_SYNONYM_GROUPS = {
    "color": "white off-white ivory snowy|black jet-black ebony|gray grey grayish greyish charcoal slate"
    "|beige cream creamy sand sandy|brown brownish chocolate|light_brown pale_brown tan|dark_brown deep_brown"
    "|red reddish crimson scarlet maroon burgundy|orange|yellow yellowish mustard|green greenish olive emerald"
    "|blue bluish navy teal turquoise azure|purple violet lilac lavender|pink pinkish rose|silver silvery|gold golden",
    "material": "wood wooden timber oak pine walnut|fabric cloth textile cotton linen velvet wool|leather"
    "|metal metallic steel iron chrome brass aluminum aluminium|plastic|ceramic porcelain china clay|marble"
    "|stone granite|wicker rattan|paper|cardboard|canvas|glass|brick|plaster|foliage leaves leafy|rubber",
    "texture": "smooth sleek|grained grain grainy|woven weave|soft plush fluffy|striped stripes stripy stripe"
    "|checked checkered chequered checks plaid|dotted dots spotted spots polka|patterned floral|veined veins marbled"
    "|tiled tiles|rough coarse|brushed|glossy shiny polished|matte",
    "shape": "rectangular rectangle oblong|square|round circular circle spherical|oval elliptical|rounded curved"
    "|boxy box-like box-shaped cubic|cylindrical cylinder|conical cone cone-shaped|tapered|domed|slender slim|spiky"
    "|bushy|tall|long|short|low|upright|triangular|l-shaped|u-shaped",
    "room": "living_room lounge sitting_room family_room living_area parlor|tv_room television_room media_room den"
    "|kitchen cooking_area|dining_room dining_area|bedroom sleeping_room guest_room resting_room"
    "|bathroom washroom restroom|toilet lavatory powder_room water_closet wc|office study study_room|library"
    "|gym exercise_room fitness_room workout_room sports_room|game_room games_room playroom rec_room"
    "|laundry_room laundry utility_room|closet dressing_room|storage_room storeroom store_room pantry"
    "|entryway foyer lobby entrance entrance_hall|hallway hall corridor passage|stairs stairwell staircase stairway"
    "|garage|balcony|porch",
}
"""Groups of synonyms by topic, separated by `|`. The first word of a group is its canonical value."""
ATTRIBUTE_SYNONYMS = {
    topic: {
        word.replace("_", " "): group.split()[0].replace("_", " ")
        for group in text.split("|")
        for word in group.split()
    }
    for topic, text in _SYNONYM_GROUPS.items()
}
_PATTERNS = {
    topic: re.compile(rf"(?<![\w-])({'|'.join(sorted(words, key=len, reverse=True))})(?:s|-colou?red)?(?![\w-])")
    for topic, words in ATTRIBUTE_SYNONYMS.items()
}

_TYPICAL_OBJECTS = {
    "living room": "sofa couch tv fireplace cushion chair table plant piano lamp rug curtain seating bookshelf",
    "tv room": "sofa couch tv cushion",
    "kitchen": "counter sink stove oven refrigerator microwave kettle cabinet stool bowl hood",
    "dining room": "table chair plate cabinet vase",
    "bedroom": "bed nightstand dresser drawers wardrobe cushion pillow lamp clothes curtain",
    "bathroom": "toilet sink bathtub shower towel mirror",
    "toilet": "toilet sink towel mirror",
    "office": "desk monitor keyboard chair bookshelf book cabinet",
    "library": "bookshelf book chair",
    "gym": "gym treadmill bike dumbbell ball bench",
    "game room": "pool dartboard stool",
    "laundry room": "washing dryer ironing basket",
    "closet": "clothes wardrobe shelf box",
    "storage room": "shelf box",
    "entryway": "bench seating",
}
PASSAGES = frozenset({"hallway", "entryway", "stairs"})


def normalize_text(text: str) -> str:
    """Return `text` in lower case, with ASCII apostrophes and single spaces."""
    return " ".join(text.lower().replace("’", "'").replace("_", " ").split())


@functools.lru_cache(4096)
def extract_attribute_values(topic: str, text: str) -> frozenset[str]:
    """Return the canonical values of `topic` that normalized `text` mentions."""
    text = re.sub(r"\b(light|pale|dark|deep)-", r"\1 ", text)
    return frozenset(ATTRIBUTE_SYNONYMS[topic][word] for word in _PATTERNS[topic].findall(text))


def get_typical_rooms(name: str) -> frozenset[str]:
    """Return the rooms that typically contain the object called `name`."""
    return frozenset(room for room, objects in _TYPICAL_OBJECTS.items() if set(name.split()) & set(objects.split()))
