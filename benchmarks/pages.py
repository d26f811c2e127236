"""Rebuild the docs' figures and tables of results from the stored curves, with `rotoc report`.

python -m benchmarks.pages
"""

import re
import shutil
import tempfile
from pathlib import Path

from rotoc_torchrl.analysis.report import write_report

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The runs of each report, under benchmarks/.
REPORTS = {
    "comparison": [
        "results/rotoc-*-quick-*",
        "results/rotoc_grouped-*-quick-*",
        "results/sac-*-quick-*",
        "results/drqv2-*-quick-*",
    ],
    "paper": ["results/*-paper-*"],
    "methods": ["results/*-standard-quick-*"],
    "choices": ["trials/rotoc-*-noise-quick-seed101*"],
    "sac_choices": ["trials/sac-*-noise-quick-seed101*"],
    "softplus": ["trials/*-standard-*-softplus"],
    "full_noise": ["trials/*-full_noise"],
    "large_frames": ["trials/*-seed0-84px"],
    "long": ["trials/*-long"],
    "held_out": ["results/held_out.csv"],
    "multistep": ["trials/rotoc-*-noise-quick-seed101", "trials/rotoc_multistep-*-seed101*"],
    "multistep_fresh": ["results/rotoc-*-noise-*", "results/rotoc_multistep-*-noise-*"],
    "grouped": [
        "results/rotoc_grouped-*-video-quick-seed0",
        "trials/rotoc_grouped-*-ungrouped",
        "results/sac-*-video-quick-seed[012]",
        "trials/sac-*-motion",
    ],
    "grouped_noise": ["trials/rotoc_grouped-*-noise-quick-seed101*"],
    "no_motion": [
        "results/rotoc_grouped-*-noise-quick-*",
        "results/rotoc_grouped-*-video-quick-seed0",
        "trials/rotoc_grouped-*-seed[012]-no_motion",
    ],
    "td3": ["results/td3/*.csv"],
}
# A page holds a table between `<!-- report/table -->` and `<!-- end -->`.
SLOT = re.compile(r"(<!-- ([\w-]+)/([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def write_reports(out: Path) -> None:
    for name, patterns in REPORTS.items():
        runs = [run for pattern in patterns for run in sorted((ROOT / "benchmarks").glob(pattern))]
        write_report(runs, out / name)


def with_tables(page: str, reports: Path) -> str:
    def fill(slot: re.Match) -> str:
        opening, report, table, closing = slot.groups()
        text = (reports / report / "tables" / f"{table}.md").read_text(encoding="utf-8")
        return f"{opening}{text}{closing}"

    return SLOT.sub(fill, page)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        reports = Path(folder)
        write_reports(reports)
        for page in PAGES:
            text = with_tables(page.read_text("utf-8"), reports)
            page.write_text(text, "utf-8")
            for name in REPORTS:
                if f"images/{name}.png" in text:
                    # The shortest name is the figure with every setting.
                    curves = min(
                        reports.glob(f"{name}/figures/curves*.png"), key=lambda p: len(p.name)
                    )
                    shutil.copy(curves, ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    main()
