"""The compiled kernels, beside release 0.2.0, which had none."""

import sys
from dataclasses import replace
from typing import Any

import yaml

from tools.bench.harness import ROOT, Bench, Figures, command_line, compared, run
from tools.bench.problems import Config, tall

_RELEASE = "3039acb"


def compiled(bench: Bench) -> Figures:
    """It takes that release from the history of this checkout."""
    release, archive = replace(bench, package=bench.scratch / "release"), bench.scratch / "release.tar"
    run(["git", "archive", "--prefix=release/", "--output", archive, _RELEASE, "elmmpi"])
    run(["tar", "-xf", archive, "-C", bench.scratch])
    run([sys.executable, "-m", "compileall", "-q", "elmmpi"], package=release.package)

    def trained(config: Config, ranks: int = 2) -> dict[str, Any]:
        return bench.race(old=lambda: release.train(ranks, config, "old"), new=lambda: bench.train(ranks, config))

    def launched(words: list[str], repeats: int) -> str:
        runs = replace(bench, repeats=repeats).race(
            old=lambda: run(words, package=release.package)[0], new=lambda: run(words)[0]
        )
        return compared(runs["old"], runs["new"])

    for method, neurons in (("iterative", 4000), ("direct", 1000)):
        runs = trained(tall(bench, 400_000, neurons, method=method))
        old, new = (max(runs[side][0].peaks) / 1e6 for side in ("old", "new"))
        figure = f"{compared(runs['old'], runs['new'])}; {old:.0f} / {new:.0f} MB a rank"
        yield f"400,000 rows, {neurons} neurons, {method}: 0.2.0 / now", figure

    model = release.train(2, tall(bench, 9000, 8000, method="direct"), "wide").model
    rows = tall(bench, 1_000_000, 8000)["data"]["train"]["file"]
    words = command_line(2, "predict", model, rows, "--out", bench.scratch / "out.h5")
    yield "Predicting 1,000,000 rows with 8000 neurons: the same", launched(words, bench.repeats)
    one_row = f"import elmmpi; elmmpi.load({str(model)!r}).predict([[0] * 16])"
    yield (
        "Starting Python, loading that model and predicting one row: the same",
        launched([sys.executable, "-c", one_row], 15),
    )

    run([sys.executable, ROOT / "tools" / "write_digits.py", bench.scratch / "digits.h5"])
    runs = trained(yaml.safe_load((ROOT / "configs" / "digits.yaml").read_text()) | {"output": {}})
    yield "The quick start's training: the same", compared(runs["old"], runs["new"])
