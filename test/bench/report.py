"""Prints each timing when it is measured, and finally a table of the ratios and their targets."""

from dataclasses import dataclass


@dataclass
class Timing:
    seconds: float
    peak_mb: float | None = None
    output_mb: float | None = None


class Report:
    def __init__(self) -> None:
        self._row_name = ""
        self._summary_lines: list[str] = []

    def start_row(self, row: str, title: str) -> None:
        self._row_name = row
        print(f"\n{row}: {title}", flush=True)

    def print_timing(self, label: str, timing: Timing) -> Timing:
        line = f"  {label:<44}{timing.seconds:10.4f} s"
        line += f"{timing.peak_mb:8.0f} MB peak" if timing.peak_mb else " " * 16
        line += f"{timing.output_mb:9.1f} MB out" if timing.output_mb else ""
        print(line.rstrip(), flush=True)
        return timing

    def compare_speedup(self, label: str, measured: Timing, baseline: Timing, min_ratio: float) -> None:
        ratio = baseline.seconds / measured.seconds
        self._record_target(
            label,
            f"{ratio:.2f}x as fast ({_format_durations(measured, baseline)})",
            f"at least {min_ratio:g}x",
            ratio >= min_ratio,
        )

    def compare_time(self, label: str, measured: Timing, baseline: Timing, limit: float) -> None:
        ratio = measured.seconds / baseline.seconds
        self._record_target(
            label,
            f"{ratio:.2f}x the time ({_format_durations(measured, baseline)})",
            f"at most {limit:g}x",
            ratio <= limit,
        )

    def check_duration(self, label: str, measured: Timing, limit: float) -> None:
        self._record_target(label, f"{measured.seconds:.2f} s", f"at most {limit:g} s", measured.seconds <= limit)

    def check_peak_memory(self, measured: Timing, limit: float) -> None:
        assert measured.peak_mb
        self._record_target(
            "peak memory", f"{measured.peak_mb:.0f} MB", f"at most {limit:g} MB", measured.peak_mb <= limit
        )

    def compare_output_size(self, label: str, measured: Timing, baseline: Timing, limit: float) -> None:
        assert measured.output_mb and baseline.output_mb
        ratio = measured.output_mb / baseline.output_mb
        self._record_target(
            label, f"{ratio:.2f}x the size ({measured.output_mb:.0f} MB)", f"at most {limit:g}x", ratio <= limit
        )

    def print_value(self, label: str, value: float, unit: str) -> float:
        print(f"  {label:<44}{value:10.2f} {unit}", flush=True)
        return value

    def check_limit(self, label: str, value: float, limit: float, unit: str) -> None:
        self._record_target(label, f"{value:.2f} {unit}", f"at most {limit:g} {unit}", value <= limit)

    def check_growth(self, label: str, base_cost: float, scaled_cost: float, limit: float) -> None:
        """Compares a cost at ten times the size with that at the base size."""
        ratio = scaled_cost / base_cost
        self._record_target(
            label, f"{ratio:.1f}x for 10x ({base_cost:.2f} to {scaled_cost:.2f})", f"at most {limit:g}x", ratio <= limit
        )

    def _record_target(self, label: str, measurement: str, target: str, is_met: bool) -> None:
        self._summary_lines.append(
            f"| {self._row_name} | {label} | {measurement} | {target} | {'yes' if is_met else 'no'} |"
        )
        print(f"  => {label}: {measurement}; target {target}{'' if is_met else ', MISSED'}", flush=True)

    def print_summary(self) -> None:
        print("\n| Row | Measure | icefs | Target | Met |\n|---|---|---|---|---|")
        print("\n".join(self._summary_lines))


def _format_durations(measured: Timing, baseline: Timing) -> str:
    return " against ".join(
        f"{t.seconds:.2f} s" if t.seconds >= 0.1 else f"{t.seconds * 1000:.1f} ms" for t in (measured, baseline)
    )
