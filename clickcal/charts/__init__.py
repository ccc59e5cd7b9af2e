"""Charts, described as JSON and drawn by charts.js, which the web page and every HTML report share.

Every chart has a `kind` and a `title`. A number that does not exist is None.

    forest       tolerance, series: [{name, points: [{label, ratio, low, high, verdict?, tolerance?, note?, href?}]}]
    reliability  series: [{name, points: [{predicted, realised, low, high, impressions?}]}]
    lines        x_title, y_title, x_time?, y_format?, band?: [low, high], marks?: [{x, x_end?, label, mild?}],
                 series: [{name, x, y, low?, high?, observed?}]
    bars         y_title, x_title?, y_format?, series: [{name, x, y, low?, high?}]

`y_format` and `x_format` are d3 formats, such as `.1%`. `lines` also takes `x_log`, `y_log` and `y_range`. With
`x_time`, each x is ISO 8601 or epoch seconds, and is shown in UTC.
"""

from clickcal.charts.document import library_path, page

__all__ = ["library_path", "page"]
