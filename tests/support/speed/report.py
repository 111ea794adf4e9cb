"""Turns the benchmark's runs into tables, verdicts on its targets, and a plot."""

import itertools
import statistics

from support.speed.bench import CAMEL, NATIVE, ROUTER, TUNED
from support.speed.races import RECEIVERS, ROLES, SIZES, name_of

COLUMNS = {
    "throughput": {"rate": "Messages/s", "cpu": "CPU µs/message", "memory": "Peak MiB"},
    "latency": {"p50": "p50 ms", "p99": "p99 ms", "p99.9": "p99.9 ms"},
    "growth": {"rate": "Messages/s", "cpu": "CPU µs/message"},
}


def shown(value):
    """To three digits."""
    return f"{float(f'{value:.3g}'):,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


class Results:
    """`runs` holds a list of figures for each table, race and contestant."""

    def __init__(self, runs):
        self.runs = runs

    def values(self, table, race, contestant, figure):
        return [run[figure] for run in self.runs[table][race][contestant]]

    def median(self, *place):
        return statistics.median(self.values(*place))

    def cell(self, *place):
        """The median, and how far the farthest run is from it."""
        median = self.median(*place)
        spread = max(abs(it - median) for it in self.values(*place)) / median
        return f"{shown(median)} ±{spread:.0%}"

    def ratio(self, table, race, figure, other=NATIVE):
        return self.median(table, race, ROUTER, figure) / self.median(table, race, other, figure)

    def table(self, table):
        columns = COLUMNS[table]
        titles = [
            f"{it}, router | {'other' if table == 'throughput' else NATIVE}"
            for it in columns.values()
        ]
        yield f"| {table.capitalize()} | {' | '.join(titles)} |"
        yield "|---" * (1 + 2 * len(columns)) + "|"
        for race, contestants in self.runs[table].items():
            for other in (it for it in contestants if it != ROUTER):
                cells = [
                    "" if (who, other) == (ROUTER, TUNED) else self.cell(table, race, who, figure)
                    for figure in columns
                    for who in (ROUTER, other)
                ]
                name = {NATIVE: race, TUNED: "the same; native tuned", CAMEL: f"{race}; Camel"}[
                    other
                ]
                yield f"| {name} | {' | '.join(cells)} |"

    def targets(self):
        """Each with its bound, whether that is a floor, and what was measured in each case."""

        def ratios(figure, sizes=SIZES, kinds=(False, True)):
            names = itertools.starmap(name_of, itertools.product(ROLES, sizes, kinds, (1, 100)))
            return {name: self.ratio("throughput", name, figure) for name in names}

        def growth(role):
            def cpu(race):
                return self.ratio(
                    "growth" if race in self.runs["growth"] else "throughput", race, "cpu"
                )

            one, ten = name_of(role, 1024), f"{role}, 10 links"
            steps = {
                "links": (ten, name_of(role, 1024, links=100)),
                "partitions": (one, f"{role}, 60 partitions"),
                "topics": (ten if role == "send" else one, f"{role}, 10 topics"),
            }
            return {f"{role}, {it}": cpu(many) / cpu(few) for it, (few, many) in steps.items()}

        alone = [
            self.median("latency", "send, 1 KiB, one at a time", it, "p50")
            for it in (ROUTER, NATIVE)
        ]
        camel = self.ratio("throughput", "queue to Kafka, 1 KiB, typical", "cpu", CAMEL)
        flood = self.ratio("latency", "send, 1 KiB, beside a flood", "p99")
        transacted = self.ratio("throughput", "send, 1 KiB, 100 in a transaction", "rate")
        idle = {
            it: self.median("memory", "10,000 connections", ROUTER, it) for it in ("each", "load")
        }
        receivers = {it: self.median("memory", it, ROUTER, "each") for it in RECEIVERS}
        return [
            ("Throughput at 1 KiB, of native's", 0.6, True, ratios("rate", [1024])),
            ("Throughput at 100 B, of native's", 0.4, True, ratios("rate", [100])),
            ("Throughput in transactions, of native's", 0.6, True, {"": transacted}),
            ("CPU per bare message, times native's", 2.5, False, ratios("cpu", kinds=[False])),
            ("CPU per typical message, times native's", 4, False, ratios("cpu", kinds=[True])),
            ("Messages per CPU-second, times Camel's", 3, True, {"": 1 / camel}),
            ("One at a time: p50 above native's, in ms", 0.3, False, {"": alone[0] - alone[1]}),
            ("Beside a flood: p99, times native's", 2, False, {"": flood}),
            (
                "Growth of CPU per message, times native's",
                1.5,
                False,
                growth("send") | growth("receive"),
            ),
            ("An idle connection with a link, in KiB", 20, False, {"": idle["each"]}),
            ("10,000 of those, in % of a core", 1, False, {"": idle["load"]}),
            ("A receiver with a backlog, in MiB", 4, False, receivers),
        ]

    def verdicts(self):
        """The lines of a table, and whether every target is met."""
        lines, is_met = ["| Measure | Target | Measured | Missed by |", "|---|---|---|---|"], True
        for name, bound, is_floor, cases in self.targets():
            missed = {
                it: value
                for it, value in cases.items()
                if (value < bound if is_floor else value > bound)
            }
            span = " to ".join(dict.fromkeys(f"{it(cases.values()):.2f}" for it in (min, max)))
            culprits = "; ".join(
                f"{it} ({value:.2f})" if it else "**missed**" for it, value in missed.items()
            )
            lines.append(
                f"| {name} | at {'least' if is_floor else 'most'} {bound} | {span} | {culprits} |"
            )
            is_met &= not missed
        return lines, is_met

    def disturbance(self):
        races = [race for table in self.runs.values() for race in table.values()]
        stolen = [
            run["stolen"]
            for race in races
            for runs in race.values()
            for run in runs
            if "stolen" in run
        ]
        busiest = max(run.get("generator", 0) for race in races for run in race[ROUTER])
        return (
            f"The hypervisor took {statistics.median(stolen):.0f}% of the CPU time in the median "
            f"run, and at most {max(stolen):.0f}%. "
            f"The AMQP generator used at most {busiest:.0%} of a core."
        )

    def plot(self, file):
        from matplotlib import pyplot

        pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "speed"}
        figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
        cases = list(itertools.product(ROLES, SIZES))
        titles = {"rate": "Messages a second", "cpu": "CPU time per message, in µs"}
        for panel, (measure, title) in zip(panels, titles.items(), strict=True):
            for step, contestant in enumerate([ROUTER, NATIVE, TUNED]):
                values = [
                    self.median("throughput", name_of(*it), contestant, measure) for it in cases
                ]
                rows = [row + (step - 1) * 0.27 for row in range(len(cases))]
                colour = ["#1f6feb", "#8c959f", "#d0d7de"][step]
                bars = panel.barh(rows, values, 0.27, label=contestant, color=colour)
                panel.bar_label(bars, list(map(shown, values)), padding=2, fontsize=7)
            panel.set(title=title, xscale="log", xmargin=0.2)
            panel.spines[["top", "right"]].set_visible(False)
        panels[0].set_yticks(range(len(cases)), [f"{role}, {SIZES[size]}" for role, size in cases])
        panels[0].invert_yaxis()
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(file, metadata={"Date": None, "Creator": None})
