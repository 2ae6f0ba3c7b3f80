"""Prints a verification report, as text or JSON."""

import json

from ..bundle.format.report import Check, Report


def show_report(report: Report, *, as_json: bool, **extra: object) -> None:
    if as_json:
        print(json.dumps(json.loads(report.model_dump_json()) | extra, indent=2))
        return
    print(f"Compared with {report.reference}, on {report.device}")
    print(f"{report.rows} rows, at batch sizes {', '.join(map(str, report.batch_sizes)) or 'none'}")
    for axis, lengths in report.lengths.items():
        print(f"{axis} at lengths {', '.join(map(str, lengths))}")
    print()
    _show_worst(report)
    if report.sigmoids:
        taken = sum(sigmoid.taken for sigmoid in report.sigmoids)
        print(f"Took {taken} of {len(report.sigmoids)} sigmoids as gates")
    for sigmoid in report.sigmoids:
        if not sigmoid.taken:
            print(f"  rejected {sigmoid.name}: {sigmoid.reason}")
    _show_fusing(report)
    for warning in report.warnings:
        print(f"Warning: {warning}")
    if report.passed:
        what = (
            f"{len(report.layers)} gated layers verified"
            if report.layers
            else "hashes and probe verified"
        )
        print(f"PASSED: {what}, within {report.tolerance_used:.0%} of the tolerance")
        return
    print(
        "FAILED"
        if report.first_bad_layer is None
        else f"FAILED: the first bad layer is {report.first_bad_layer}"
    )
    for fault in report.faults():
        print(f"  {fault}")


def _show_fusing(report: Report) -> None:
    reasons = [layer.why_unfused for layer in report.layers]
    if report.layers and (report.fused or any(reasons)):
        print(f"Fused {report.fused} of {len(report.layers)} layers")
    for reason in filter(None, dict.fromkeys(reasons)):
        more = f" and {reasons.count(reason) - 1} more" if reasons.count(reason) > 1 else ""
        print(f"  left layer {reasons.index(reason)}{more}: {reason}")


def _show_worst(report: Report) -> None:
    """Prints a line for each quantity, with the check that came closest to its tolerance."""
    located = [
        (check.quantity, f"layer {layer.index}", check)
        for layer in report.layers
        for check in layer.checks
    ]
    located += [(check.quantity, "", check) for check in report.wiring]
    located += [(check.quantity, "end to end", check) for check in report.outputs]
    if report.answers:
        located.append((report.answers.quantity, "as served", report.answers))
    worst: dict[str, tuple[str, Check]] = {}
    for quantity, location, check in located:
        if quantity not in worst or check.share > worst[quantity][1].share:
            worst[quantity] = location, check
    if worst:
        width = max(map(len, worst))
        print(f"  {'':{width}}  {'worst at':10}  {'error':>8}  tolerance")
        for quantity, (location, check) in worst.items():
            mark = "" if check.passed else "  FAILED"
            print(
                f"  {quantity:{width}}  {location:10}  {check.error:8.1e}  {check.tolerance:9.1e}{mark}"
            )
        print()
