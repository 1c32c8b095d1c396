"""The tables that the benchmarks keep in the docs."""

import re
from pathlib import Path

RESULTS_PAGE = Path(__file__).parent.parent / "docs" / "results.md"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(name: str, table: str, path: Path = RESULTS_PAGE) -> None:
    print(table, end="\n\n", flush=True)
    between = rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    page = path.read_text(encoding="utf-8")
    page = re.sub(between, lambda _: f"{table}\n", page, count=1, flags=re.S)
    path.write_text(page, encoding="utf-8")
