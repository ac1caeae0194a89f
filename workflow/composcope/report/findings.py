"""One data set's results in plain words. All of it is read off the tables.

At most seven findings, each of a few short sentences, answer four questions. The details, which the
page folds away, add to those and repeat none of them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from composcope.core.results import has_scenes
from composcope.report import batch_findings as batches
from composcope.report import comparison_findings as comparisons
from composcope.report import details
from composcope.report import verdict_findings as verdict
from composcope.report.advice import forecast_findings, next_step, worst_batch
from composcope.report.binding_findings import binding_answers
from composcope.report.diagnosis import Diagnosis, diagnose
from composcope.report.repair_findings import repair_answer, repair_details
from composcope.report.scores import Scores
from composcope.report.wording import Tables, rows_of

COMPOSES = "Does it compose?"
BREAKS = "Where does it break?"
REPAIR = "Does the repair help?"
NEXT = "What next?"
_MOST_FINDINGS = 7


@dataclass(frozen=True)
class Findings:
    """`answers` has findings for each question, and `details` for each folded part of the page.

    `models` is in the order of the `ranking`, best first, and is empty without a verdict on single
    objects. The `command` carries out the advice.
    """

    answers: dict[str, list[str]]
    details: dict[str, list[str]]
    models: list[Diagnosis]
    ranking: list[str]
    command: str = ""

    @property
    def sentences(self) -> list[str]:
        return list(chain.from_iterable(self.answers.values()))

    @property
    def further(self) -> list[str]:
        return list(chain.from_iterable(self.details.values()))

    def as_text(self) -> str:
        """Return the answers for a terminal."""
        lines = []
        for question, answer in self.answers.items():
            lines += ["", question, *(f"  {finding}" for finding in answer)]
        if self.command:
            lines.append(f"    {self.command}")
        return "\n".join(lines)


def findings(tables: Tables) -> Findings:
    """Answer the four questions for the best model that is no control."""
    scores = Scores(tables)
    if has_scenes(tables):
        return _of_scenes(tables, scores)
    if scores.held_out is None:
        sentence = (
            "There is no verdict under paper scoring alone, where noise can score 0.5: run with "
            "held_out scoring."
        )
        return Findings({"No verdict": [sentence]}, {}, [], [])
    ranking = scores.ranking()
    models = [diagnose(tables, scores, model) for model in ranking]
    best = next((model for model in models if not model.control), models[0])

    if scores.ranked_by == "new_batch":
        return _of_batches(tables, scores, models, best)

    answers = {
        COMPOSES: [
            verdict.composes(tables, scores, best),
            verdict.figure_to_quote(scores, best.model),
        ],
        BREAKS: [verdict.where_it_breaks(best)],
        REPAIR: [repair_answer(tables, best)],
        NEXT: [],
    }
    advice = next_step(tables, scores, best)
    room = _MOST_FINDINGS - sum(map(len, answers.values())) - 1
    further = _further_findings(tables, scores, best)
    for question, finding in further[:room]:
        answers[question].append(finding)
    answers[NEXT].append(advice.text)

    folded = _details(tables, scores, models, best)
    folded["transfer"][:0] = [finding for _, finding in further[room:]]
    return Findings(answers, folded, models, ranking, advice.command)


def _further_findings(tables: Tables, scores: Scores, best: Diagnosis) -> list[tuple[str, str]]:
    """Return findings with their questions. The first ones join the answers, if there is room."""
    candidates: list[tuple[str, Iterable[str]]] = [
        (BREAKS, list(verdict.narrow_misses(best))[:1]),
        (BREAKS, verdict.values_never_read(tables, best)),
        (COMPOSES, comparisons.layer_findings(tables, [best.model])),
        (BREAKS, worst_batch(tables, best, scores.targets)),
        (NEXT, forecast_findings(tables, best)),
        (COMPOSES, comparisons.ranking(scores)),
        (BREAKS, verdict.cause_of_the_fall(best)),
        (BREAKS, verdict.other_unreadable(best)),
        (BREAKS, list(verdict.narrow_misses(best))[1:]),
    ]
    return [(question, finding) for question, some in candidates for finding in some]


def _details(
    tables: Tables, scores: Scores, models: list[Diagnosis], best: Diagnosis
) -> dict[str, list[str]]:
    others = [model.model for model in models if model is not best]
    return {
        "read": [
            *details.weakest_concept(best),
            *details.numeric_errors(tables, scores, best),
            *details.associations(tables, scores.targets),
        ],
        "transfer": [
            *comparisons.layer_findings(tables, others),
            *comparisons.controls(scores),
            *details.shortcut(tables, best),
            *details.coverage(best),
        ],
        "additive": [
            *details.parallelism(scores, best),
            *details.interaction(best),
            *details.zero_parallelism(scores, models),
            *details.shapes(tables, best.model, scores.targets),
            *comparisons.disagreements(scores),
        ],
        "repair": list(repair_details(tables, best)),
    }


def _of_batches(
    tables: Tables, scores: Scores, models: list[Diagnosis], best: Diagnosis
) -> Findings:
    """Answer for a new batch. What is known of new pairs goes into the details."""
    target = batches.WeakestTarget.of(tables, scores, best.model)
    comparing = [*comparisons.layer_findings(tables, [best.model]), *comparisons.ranking(scores)]
    advice = batches.next_step(tables, scores, best.model)
    first = [batches.carries_over(target, scores), verdict.figure_to_quote(scores, best.model)]
    answers = {
        f"Does it carry over to a new {target.batch}?": first + comparing[:1],
        "Where is it worst?": list(batches.where_it_is_worst(target)),
        f"Does adapting to the {target.batch} help?": [batches.does_adapting_help(target)],
        NEXT: [advice.text],
    }
    folded = _details(tables, scores, models, best)
    of_pairs = f"{COMPOSES} {verdict.composes(tables, scores, best)}"
    folded["transfer"][:0] = [of_pairs, verdict.where_it_breaks(best)]
    folded["batch"] = comparing[1:]
    if rows_of(tables, "benchmark", best.model):
        folded["repair"].insert(0, f"{REPAIR} {repair_answer(tables, best)}")
    return Findings(answers, folded, models, scores.ranking(), advice.command)


def _of_scenes(tables: Tables, scores: Scores) -> Findings:
    ranking = scores.ranking()
    best, *others = sorted(ranking, key=scores.is_control)
    answers = binding_answers(scores, [best, *others])
    first_answer = next(iter(answers.values()))
    first_answer[0] = " ".join([first_answer[0], *verdict.control_as_good(scores, best)])
    first_answer += comparisons.layer_findings(tables, [best])
    folded = [*comparisons.layer_findings(tables, others), *comparisons.controls(scores)]
    return Findings(answers, {"transfer": folded}, [], ranking)
