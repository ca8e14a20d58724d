"""What a value means that was typed without quotes, in an experiment file or after a flag.

Each function raises ValueError for text that could mean two things, with the ways to write each.
"""

import re

Scalar = bool | int | float | str | None

MOST_NUMBER_CHARACTERS = 400
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)|\.nan", re.ASCII | re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?\d[\d.]*(,\d+)+(\.\d+)?(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_THREE_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}", re.ASCII)
_LEADING_ZERO = re.compile(r"[-+]?0\d+", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}((\.\d{3})+\.000|([ '\u00a0\u202f]\d{3})+)", re.ASCII)
_NUMBERS_APART = re.compile(r"[-+]?[\d.]+([,;]?\s+[-+]?[\d.]+)+|\(\s*[-+]?[\d.]+\s*(,.*)?", re.ASCII)
_AS_TEXT = "If it is text, put it in quotes."


def is_null(text: str) -> bool:
    """The word `none` in lower case is text, since it often names a choice."""
    return text.lower() in ("", "~", "null", "none") and text != "none"


def is_integer(text: str) -> bool:
    return len(text) <= MOST_NUMBER_CHARACTERS and bool(_INTEGER.fullmatch(text))


def has_leading_zero(text: str) -> bool:
    return bool(_LEADING_ZERO.fullmatch(text))


def comma_advice(text: str) -> str:
    return (
        f"{text} has a comma in it. Write decimals with a point (0.001), thousands without one (10000), and a list "
        "in brackets with a space after each comma."
    )


def _points_advice(text: str) -> str:
    thousands = int(text.replace(".", ""))
    decimals = f"{float(text):g}"
    if decimals == text:
        return f"{text} is no whole number. If its point parts thousands, write {thousands}."
    return f"{text} may mean {decimals} or {thousands}. Write one of those."


def fraction(text: str) -> Scalar:
    """For an option from 0 to 1, where a point cannot part thousands."""
    if is_null(text):
        return None
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if len(text) > MOST_NUMBER_CHARACTERS:
        return text
    number = text.lower().replace("\u2212", "-")
    if _INTEGER.fullmatch(number):
        return int(number)
    if _FLOAT.fullmatch(number):
        return float(number.replace(".inf", "inf").replace(".nan", "nan"))
    if _WITH_COMMA.fullmatch(number):
        raise ValueError(f"{comma_advice(text)} {_AS_TEXT}")
    return text


def option(text: str) -> Scalar:
    """For one of covey's own options. Decimals rarely end in a zero, and thousands usually do."""
    if _THREE_DECIMALS.fullmatch(text) and text.endswith("0"):
        raise ValueError(_points_advice(text))
    if _GROUPED.fullmatch(text):
        raise ValueError(f"{text} has separators in it. Write it as {re.sub(r'[^-0-9]', '', text)}. {_AS_TEXT}")
    return fraction(text)


def count(text: str) -> Scalar:
    """For a number of steps, iterations or episodes."""
    if _THREE_DECIMALS.fullmatch(text):
        raise ValueError(_points_advice(text))
    return option(text)


def name(text: str) -> Scalar:
    """For a path, a column or the like, which stays as it was typed unless it switches the option off or on."""
    if is_null(text) or text.lower() in ("true", "false"):
        return fraction(text)
    return text


def users_own(text: str) -> Scalar:
    """For a setting of the user's env, model or trainable, whose type covey cannot know."""
    word = text.lower()
    if word in ("no", "on", "off"):
        truth = str(_TRUTHS[word]).lower()
        raise ValueError(f"{text} may be text or mean {truth}. Write {truth}, or '{text}' in quotes.")
    if word.lstrip("+-") in ("inf", "nan"):
        number = f"{word[:-3]}.{word[-3:]}"
        raise ValueError(f"{text} may be text or a number. Write {number}, or '{text}' in quotes.")
    if has_leading_zero(text):
        raise ValueError(f"{text} may be text or a number. Write {text.lstrip('0') or 0}, or '{text}' in quotes.")
    if text.startswith(("\u2018", "\u201c", "\u201e")):
        raise ValueError(f"{text} is in curly quotes, which would be part of the text. Type straight ones.")
    value = option(text)
    if isinstance(value, str) and len(text) <= MOST_NUMBER_CHARACTERS and _NUMBERS_APART.fullmatch(text):
        raise ValueError(f"{text} looks like a list. Write a list as [1, 2]. {_AS_TEXT}")
    return value


def stop_threshold(key: object, text: str) -> Scalar:
    """For the value of a stop rule, whose key says whether it counts something."""
    if re.search(r"steps|iteration|episodes", str(key).lower()) and not str(key).endswith("_mean"):
        return count(text)
    return option(text)
