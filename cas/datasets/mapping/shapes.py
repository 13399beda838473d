"""The shapes of data that need no flags. A name is a regular expression, for a field in `lower_snake_case`."""

from typing import NamedTuple

from cas.datasets.mapping.paths import FieldPath, Operation

CHOICES = r"(\w+_)?(choices|options|endings|candidates)|(choice|option|ending|sol|op|ans|alternative)_?[a-j\d]|[a-j]"
MEDIA = r"(\w+_)?(image|img|photo|picture|audio|video)s?(_\d+|_(id|url|path|file|name|bytes)s?)?|file_name"
SETTING = r"(\w+_)?(passage|context)s?(_text)?|system(_prompt|_message)?|tools|functions|history"
READING = (
    r"(\w+_)?(article|paragraph|document)s?(_\w*text)?|para|story|narrative|situation|knowledge|statement"
    r"|scenario|dialog(ue)?|table|(pre|post)_text|support|hint"
    r"|evidence|background|schema|db_id|starter_code"
)
PARTS = f"{CHOICES}|{MEDIA}|{SETTING}|{READING}"
"""These belong to the problem in every shape."""
WORDING = r"instructions?|input|question|prompt|premise|sentence|text"
OFFERED_ANSWERS = r"(mc_)?(answer|response)_?[a-j\d]"
"""They are choices if another field has the answer."""
SCORED_CHOICES = "target_scores"
"""Its keys are the choices, and its values the answer."""
RENDERINGS = r"text|prompt"
"""One that holds the question is only a rendering of the row, perhaps with its answer."""

# In order of preference.
ANSWERS = (
    *(
        "reference",
        "ideal",
        "targets?",
        "ground_truth",
        "truth",
        "answers?",
        "answer_key",
        "correct(_answer|_option)?(_num|_idx|_index)?",
    ),
    *("final_(answer|decision)", "gold(_answer|_label)?", "labels?", "cop", "answer_(idx|index)", "target_scores"),
    *("best_answer", "expected(_output|_answer)?", "outputs?", "response", "completion", "solution"),
)
LABELS = (
    *(
        "labels?",
        "gold_label",
        "sentiment",
        "class(_index)?",
        "target",
        "intent",
        "emotion",
        "polarity",
        "is_duplicate",
    ),
    *("quality", "stars", "rating", r"\w+_label", "category", "score", "answer", "(ner|pos)_tags"),
)
ANSWER_SIDE = "|".join(ANSWERS + LABELS) + (
    r"|(correct|incorrect|gold|true|best|better|preferred|wrong|chosen|rejected|model|predicted|generated|retrieved|num|has)(_\w+)?"
    r"|(\w+_)?(answer|label|output|response|solution|explanation|rationale|reasoning|prediction|generation|score)s?"
    r"|distractors?_?\d?|exp|cot|summary|highlights|canonical_solution"
)
"""Never part of the input."""
METADATA = (
    r"(\w+_)?(id|idx|ind|index|uid|uuid|url|type|name|date|time|count|length|version)|qid|unnamed_0|source|split|fold"
    r"|subject|topic|domain|level|difficulty|lang(uage)?|meta(data)?|tags|license|author|annotator|dataset|timestamp"
    r"|(\w+_)?tests?(_\w+)?|notes?|comments?|remarks?|"
)

WATCHED = ("choices", "options", "context", "passage", "article", "image", "images", "system", "tools", "history")
"""The parts that are looked for beyond the first rows too."""

CHAT = r"messages|conversations?|chat|dialog(ue)?"
TEXT = r"(\w+_)?(text|body|content)|sentence|review|tweet|sms|message|comment|utterance|headline|claim|tokens|phrase"
_ALL_BUT_LAST, _LAST = ((None, -1),), (-1,)
_SPEAKER = "Assistant:"


class Shape(NamedTuple):
    inputs: tuple[str, ...]
    """Most rows must have each."""
    references: tuple[str, ...] = ()
    """Some row must have one, if any is listed."""
    parts: str = WORDING
    """Besides `PARTS`."""
    apart: str = "(?!)"
    """Fields that are no part of the problem in this shape."""
    needs: str = ".*"
    """Most rows must have such a field too."""
    unless: str = "(?!)"
    """Beside such a field, it is in doubt."""
    holds: str | None = None
    """What the first input must mostly be: a "chat", an "answered chat", a "prompt chat" or a "transcript"."""
    cut: tuple[FieldPath, FieldPath] | None = None
    """If one field has both the input and the reference: the path to each within it."""
    may_be_blank: str = "(?!)"
    """An input for which null stands for an empty text."""
    is_strict: bool = False
    """Whether any unknown field puts it in doubt."""
    is_yes_or_no: bool = False
    """Whether it fits only rows with no choices, whose reference is 0 or 1."""


_ASKED = ("questions?", "instruction", "prompt", "input", "problem", "question_(stem|text)", "user_input", "query")
_COMPLETED = "ctx|goal|startphrase|sentence|premise|text|context"
_PAIRS = (
    ("premise", "hypothesis"),
    ("claim", "evidence"),
    *((f"{name}_?[1a]", f"{name}_?[2b]") for name in ("sentence", "question", "text", "sent")),
    ("1_string", "2_string"),
)
_PREFERRED = ("chosen", "better", "preferred")
_TITLE = r"(\w+_)?title|description"

SHAPES = (
    Shape(("instruction", "input"), ("output", "response"), may_be_blank="input"),
    Shape(("input",), ("reference", "ideal", "target")),
    Shape(("question",), ("ground_truth", "truth"), apart="contexts?"),  # what was retrieved
    Shape(("prompt",), ("completion", "canonical_solution")),
    Shape(("question", "answer"), ("label",), is_yes_or_no=True),  # is this answer right?
    Shape(("question",), ("answer",), unless="reference|ideal|target|completion|canonical_solution"),
    Shape((CHAT,), parts="(?!)", holds="answered chat", cut=(_ALL_BUT_LAST, _LAST)),
    Shape((CHAT,), _PREFERRED, parts="(?!)", needs="rejected", holds="chat"),
    *(Shape((asked,), _PREFERRED, needs="rejected") for asked in _ASKED),
    Shape((CHAT,), ANSWERS, parts="(?!)", holds="chat"),
    *(Shape((asked,), ANSWERS) for asked in _ASKED),
    Shape(("chosen",), needs="rejected", holds="answered chat", cut=(_ALL_BUT_LAST, _LAST)),
    Shape(
        ("chosen",),
        needs="rejected",
        holds="transcript",
        cut=((Operation("until", _SPEAKER),), (Operation("after", _SPEAKER),)),
    ),
    Shape((_COMPLETED,), ANSWERS, needs=CHOICES),
    *(Shape(pair, LABELS, parts=f"{WORDING}|word") for pair in _PAIRS),
    Shape((TEXT, "target"), ("stance",)),
    Shape(("article|document|dialogue|text",), ("summary", "highlights"), parts="(?!)"),
    Shape((TEXT,), LABELS, parts=f"{TEXT}|{_TITLE}|question|aspect"),
    Shape(("title", "description"), LABELS),
    Shape((MEDIA,), (*LABELS, "captions?", "transcript(ion)?", "text", "sentence"), parts="(?!)"),
    # With no answers, as in a test set.
    Shape((f"questions?|{_COMPLETED}",), needs=CHOICES),
    Shape(("instruction", "input"), may_be_blank="input", is_strict=True),
    Shape(("input|prompt",), unless=f"{MEDIA}|{READING}|text|question"),
    Shape((CHAT,), parts="(?!)", holds="prompt chat", is_strict=True),
    *(Shape(pair, is_strict=True) for pair in _PAIRS),
    Shape(("question|instruction|problem",), is_strict=True, unless="text"),
    Shape(("text|sentence",), is_strict=True, unless=f"{PARTS}|{WORDING}"),
)
