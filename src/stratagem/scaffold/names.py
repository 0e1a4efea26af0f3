"""Classifies columns by name. A name is only evidence: `roles` also checks the column's values."""

import re

_ID_WORDS = (
    "id|uid|uuid|guid|key|sk|fk|no|nr|num|number|nummer|numero|ref|code|hash|hashed|token|handle"
    "|unique|distinct|anonymous|anon|pseudo|full|entity|de|du"
)
_USER_WORDS = (
    "uid|user|usr|customer|cust|client|cliente|kunde|kunden|klant|usuario|utilisateur|benutzer|nutzer"
)
_PERSON_WORDS = (
    "member|subscriber|visitor|account|acct|person|player|patient|student|learner|buyer|seller|shopper|donor"
    "|guest|rider|driver|passenger|employee|household|author|reviewer|listener|viewer|reader|borrower"
    "|cardholder|policyholder|participant|contact|sender|recipient|receiver|payer|payee|tenant"
)
_USER_ASSET_WORDS = "device|card|cookie|wallet|profile|login|email|mail|msisdn|phone"
_STAFF_WORDS = "seller|employee|driver|author"
_NON_USER_WORDS = (
    "product|item|sku|stock|article|order|invoice|transaction|event|session|page|content|movie|track|song|video"
    "|category|campaign|promo|coupon|zip|postal|country|currency|status|error|description|title|url|path"
)

_TIME_WORDS = (
    "t|ts|dt|at|on|time|timestamp|date|datetime|day|when|epoch|unix|utc|ms|datum|zeit|fecha|created|occurred"
)
_EVENT_WORDS = (
    r"event|order\w*|purchas\w*|transaction|trans|txn|invoice|sale|visit\w*|session|activity|action|log\w*"
    r"|start\w*|pickup|placed|play\w*|view\w*|click\w*|local"
)
_NON_EVENT_WORDS = (
    r"\w*birth\w*|dob|bday|born|geburt\w*|naissance|nacimiento|expir\w*|due|valid|until|deadline"
)
_OTHER_EVENT_WORDS = (
    r"sign\w*|regist\w*|join\w*|since|first|last|next|hire\w*|ship\w*|deliver\w*|updat\w*|modif\w*|end|ended"
    r"|stop\w*|finish\w*|complet\w*|clos\w*|cancel\w*|refund\w*|return\w*|resolv\w*|receiv\w*|ingest\w*"
    r"|load\w*|insert\w*|export\w*|process\w*|approv\w*|settle\w*|paid|dropoff|estimat\w*"
    f"|{_USER_WORDS}|account|member"
)


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _has_word(pattern: str, name: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in _split_words(name))


def rank_user_name(name: str) -> int | None:
    """Return how strongly `name` suggests a user id, from 0 (strongest) to 2, or None if it does not.

    For example: 0 for `customer_id`; 1 for `driverRef`; 2 for `card_no`, `id` or `app_user_id`; None for
    `user_agent`.
    """
    words, affixes = _split_words(name)[-6:], f"(?:{_ID_WORDS}|name|email)*"
    for rank, noun_pattern in enumerate((_USER_WORDS, _PERSON_WORDS, f"{_USER_ASSET_WORDS}|id|uuid")):
        if re.fullmatch(f"{affixes}(?:{noun_pattern}){affixes}", "".join(words)):
            return rank
    return (
        2 if re.search(f" (?:{_USER_WORDS}|{_PERSON_WORDS})( ?(?:{_ID_WORDS}))+$", " ".join(words)) else None
    )


def is_id(name: str) -> bool:
    """Return whether `name` suggests an identifier, such as `order_no`."""
    return bool(
        re.search(
            f"( (?:{_ID_WORDS})|(?:{_USER_WORDS}|{_PERSON_WORDS})id)$|^ id ",
            " " + " ".join(_split_words(name)),
        )
    )


def is_staff_name(name: str) -> bool:
    """Return whether `name` suggests a role, such as a seller, that more often serves users than is one."""
    return _has_word(f"(?:{_STAFF_WORDS})(?:{_ID_WORDS}|name)?", name)


def is_user_asset_name(name: str) -> bool:
    """Return whether `name` suggests something that a user may have several of, such as a card."""
    return _has_word(f"(?:{_USER_ASSET_WORDS})(?:{_ID_WORDS})?", name)


def is_non_user_name(name: str) -> bool:
    """Return whether `name` suggests an entity that is not a person, such as a product or a session."""
    return rank_user_name(name) is None and _has_word(f"(?:{_NON_USER_WORDS})(?:{_ID_WORDS}|name)?", name)


def is_time_name(name: str) -> bool:
    return _has_word(rf"{_TIME_WORDS}|\w+(date|time|stamp)", name)


def is_generic_time_name(name: str) -> bool:
    """Return whether `name` can only mean the row's own time, such as `time` or `event_date`."""
    return all(re.fullmatch(f"{_TIME_WORDS}|event", word) for word in _split_words(name)) and not _has_word(
        "created", name
    )


def is_event_name(name: str) -> bool:
    return bool(re.fullmatch(f"(?:{_TIME_WORDS}|{_EVENT_WORDS})+", "".join(_split_words(name))[:30]))


def is_non_event_name(name: str) -> bool:
    """Return whether `name` suggests a date that is not an event time, such as a birth date or a due date."""
    return _has_word(_NON_EVENT_WORDS, name)


def is_other_event_name(name: str) -> bool:
    """Return whether `name` suggests the time of a different event, such as a sign-up or a delivery."""
    return _has_word(_OTHER_EVENT_WORDS, name)


def is_user_table_key(table_name: str, name: str) -> bool:
    """Return whether `name` is the key of a table of users, such as `id` in `customers` but not in `products`."""
    return _split_words(name) == ["id"] and rank_user_name(table_name.removesuffix("s")) in (0, 1)
