"""The tables that the benchmarks keep in docs/results.md."""

import re
from pathlib import Path

RESULTS_PAGE = Path(__file__).parent.parent / "docs" / "results.md"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(name: str, table: str) -> None:
    print(table, end="\n\n", flush=True)
    between = rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    page = RESULTS_PAGE.read_text(encoding="utf-8")
    page = re.sub(between, lambda _: f"{table}\n", page, count=1, flags=re.S)
    RESULTS_PAGE.write_text(page, encoding="utf-8")
