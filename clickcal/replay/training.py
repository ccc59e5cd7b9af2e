"""Train the reference models, audit them and save the run."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from clickcal.api.records import check_seed, keep_run
from clickcal.replay import audit_report
from clickcal.replay.audit import RESAMPLES, audit
from clickcal.replay.audited_models import ROUNDS, SHARES, ChosenModel, audit_scores, split_rows
from clickcal.replay.criteo import load_criteo
from clickcal.replay.download import is_official
from clickcal.replay.reference import scored_table
from clickcal.replay.results import PartSize, Training, TrainingSettings
from clickcal.replay.simulated_criteo import simulate_criteo
from clickcal.storage.logs.writing import check_log_target, check_target, write_table


def train(
    criteo: Any = None,
    *,
    seed: int = 0,
    out: str | Path | None = None,
    record: bool = True,
    data: str | Path | None = None,
) -> Training:
    """Fit the reference models, and return their audit and its charts.

    `criteo` is a file or frame in one of Criteo's layouts, or `official` to download its shard.
    Without it the rows are simulated. Unless `record` is false, the run and its HTML report are saved in the `data`
    folder. The scored audit rows go to `out`, or else beside that report.
    """
    seed = check_seed(seed)
    if out:
        check_target(out, None if is_official(criteo) else criteo)
        check_log_target(out)
    rows = simulate_criteo(seed) if criteo is None else load_criteo(criteo)
    split = split_rows(rows, seed)
    chosen = ChosenModel(split, seed)
    scores, segments = audit_scores(split, chosen), chosen.segments(split.audit)
    result = Training(
        source=rows.source,
        simulated=rows.simulated,
        settings=TrainingSettings(source=rows.source, shares=list(SHARES), rounds=list(ROUNDS), resamples=RESAMPLES),
        seed=seed,
        checksum=rows.checksum(),
        split={name: PartSize(rows=len(own), clicks=int(own.clicked.sum())) for name, own in split._asdict().items()},
        select_log_loss=chosen.select_losses,
        chosen=chosen.name,
        dimensions=list(chosen.dimensions),
        charts=[],
        **audit(split.audit, scores, segments, chosen.name, seed),
    )
    result = result.replace(charts=audit_report.charts(result))
    if record:
        saved = keep_run("train", f"Reference models: {rows.source}", result, audit_report.sections(result), data)
        result, out = result.replace(**saved), out or Path(saved["report"]).with_suffix(".parquet")
    if out:
        table = scored_table(scores[chosen.name], split.audit.clicked, segments)
        for name, column in {"row": split.audit.categories.index.to_numpy() + 1, **scores}.items():
            table = table.append_column(name, pa.array(column))
        write_table(table, out)
        result = result.replace(audit_rows=str(out))
    return result
