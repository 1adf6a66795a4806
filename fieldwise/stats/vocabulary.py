# TRANSITIONAL
from fieldwise.data.kinds.categorical.counting import TOKEN_COUNTS, count_tokens  # noqa: F401
from fieldwise.data.kinds.categorical.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary  # noqa: F401
