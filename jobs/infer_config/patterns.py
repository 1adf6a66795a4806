"""Regular expressions for the names and the spellings that give a column away.

Those for names are Python's. Those for values are run by Arrow, and so have the syntax of RE2.
"""

import re

# Names of columns.

_ENTITIES = "user|customer|cust|client|member|account|item|order|product|session|device|request|transaction|ad"
_ID_NAMES = (
    r"(?i:(^|[\W_])(id|uuid|guid|key|idx)$)",  # order_id
    r"(?i:^index$)",
    rf"(?i:^({_ENTITIES})[\W_]?(id|no|nr)$)",  # userid, order no
    r"[a-z](Id|ID)$",  # shopId
    r"(?i:^id[\W_])",  # id_shop
)
ID_NAME = re.compile("|".join(_ID_NAMES))
TIME_NAME = re.compile(r"(?i)(^|[\W_])(ts|dt|ds|date|datetime|timestamp|time|day|created|created_at)($|[\W_]hour$)")
# A time with such a name is a fact about a user or an item, and not the time of the row.
OTHER_EVENT_NAME = re.compile("(?i)birth|signup|regist|expir|join")

# Numbers as people write them.

# Besides plus and minus: the dashes and the full-width signs that word processors and some locales write.
_SIGN = r"[-+\x{2010}-\x{2015}\x{2212}\x{fe63}\x{ff0b}\x{ff0d}]"
# Digits of any script, with any mark for decimals or for groups of thousands.
_DIGITS = r"[.,]?\p{Nd}[\p{Nd}.,'\x{2019}\x{66b}\x{66c}\x{ff0e}\p{Zs}]*"
_CURRENCY = r"(\p{Lu}{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|kr\.?|zł|Kč)"
_BEFORE_DIGITS = rf"\p{{Cf}}?['=]?({_SIGN}|\()?{_CURRENCY}?\p{{Zs}}?{_SIGN}?"
_AFTER_DIGITS = rf"([eE]{_SIGN}?[0-9]+|{_CURRENCY}|[%‰]|CR|DR)?({_SIGN}|\))?"
DECORATED_NUMBER = f"^{_BEFORE_DIGITS}{_DIGITS}{_AFTER_DIGITS}$"  # $1,200 or 12 EUR or 5%
# A dash for the minus, a trailing minus as in 12-, or an accountant's brackets as in (12).
ODDLY_SIGNED_NUMBER = rf"^\p{{Cf}}?({_SIGN}\p{{Zs}}?{_DIGITS}|{_DIGITS}[-\x{{2212}}]|\({_DIGITS}\))$"
LEADING_ZERO = "^0[0-9]+$"  # as in a postal code
POINT_AND_THREE_DIGITS = r"\.\d{3}$"


def number_with_decimal_mark(mark: str) -> str:
    """Return a pattern for numbers in which `mark` can only be the decimal mark.

    1,234 is none of them, and neither is 1.234, since either may be over a thousand.
    """
    not_three_decimals = rf"\d*[{mark}](\d{{1,2}}|\d{{4,}}|\d+[eE][+-]?\d+)"
    not_a_group_of_thousands = rf"(0?|\d{{4,}})[{mark}]\d{{3}}"  # 0.125 or 1234.567
    return rf"^[+-]?({not_three_decimals}|{not_a_group_of_thousands})$"


# Dates and times as people write them.

ISO_DATE = r"^\d{4}-\d\d-\d\d"
# The starts of the months' names in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH = (
    r"(jan|jän|ene|gen|feb|fév|fev|mar|mär|mrz|mrt|maa|apr|avr|abr|may|mai|mag|mei|jun|jui|giu|jul|lug|aug|aoû|ago"
    r"|sep|set|oct|okt|ott|out|nov|dec|dez|déc|dic)\pL*\.?"
)
_WEEKDAY = r"\pL+\.?,? "
_DAY = r"\d\d?(st|nd|rd|th|er|\.)?"
_YEAR = r"(\d\d|\d{4})"
_GAP = r"(,? | de |[-/.]?)"
_CLOCK = r"\d\d?:\d\d"
_DATE_FORMS = (
    r"\d{1,4}[/.-] ?\d\d?[/.-] ?\d{2,4}",  # 08/01/2026
    f"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}",  # 8 January 2026
    rf"{_MONTH}[ /-]+{_DAY}(,? |[-/])({_CLOCK}.* )?{_YEAR}",  # Jan 8, 2026
    rf"\d{{4}}{_GAP}{_MONTH}{_GAP}{_DAY}",  # 2026-Jan-08
    r"\d{4} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일]",
    r"\d{8}T\d{4,6}[\d.Z+-]*",  # 20260108T0930Z
)
WRITTEN_DATE = rf"(?i)^({_WEEKDAY})?({'|'.join(_DATE_FORMS)})([ ,T]|$)"
TIME_OF_DAY = rf"(?i)^{_CLOCK}:\d\d(\.\d+)?( ?[ap]m)?$"
