"""Recognises the rows that sum up a table: totals, subtotals, averages and the like."""

import re

_TOTAL = (
    r"(sub-?|sous-)?(totals?|totaal|totale)|sum|summa|suma|somme|(zwischen|gesamt)?summe"
    r"|gesamt(ergebnis)?|итого|всего|合计|总计|小计|合計|小計|합계"
)
_AVERAGE = r"average|avg|mean|median|moyenne|mittelwert|durchschnitt|promedio|среднее|平均"
_OTHER = r"(?-i:Max|MAX|Min|MIN|Count|COUNT)|maximum|minimum"  # `max` is more likely a name

_TOTAL_LABEL = re.compile(rf"(.* )?({_TOTAL})([ :(].*)?", re.IGNORECASE)
_LABEL = re.compile(rf"(.* )?({_TOTAL}|{_AVERAGE})([ :(].*|\.)?|({_OTHER})[.:]?", re.IGNORECASE)
_HINT = re.compile(rf"(\b|_)({_TOTAL}|all)(\b|_)", re.IGNORECASE)


def is_total(cell: str) -> bool:
    """Says whether a cell labels a row of totals."""
    return bool(_TOTAL_LABEL.fullmatch(cell))


def is_label(cell: str) -> bool:
    """Says whether a cell labels a row of totals, averages or other statistics."""
    return bool(_LABEL.fullmatch(cell))


def hints_at_total(cell: str) -> bool:
    """Says whether a cell, such as `east-total`, may label a row whose figures are sums."""
    return bool(_HINT.search(cell))


class RunningSums:
    """Finds the rows that add up all those above them, as a total and a first subtotal do."""

    def __init__(self) -> None:
        self._count, self._sums = 0, [0, 0]

    def add(self, vcpus: int, memory_mb: int) -> int:
        """Takes the next row's sizes. Returns how many rows they are the sums of, or else 0."""
        summed = self._count if vcpus and [vcpus, memory_mb] == self._sums else 0
        self._count += 1
        self._sums = [self._sums[0] + vcpus, self._sums[1] + memory_mb]
        return summed
