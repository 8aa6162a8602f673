import ast
from functools import partial
from pathlib import Path

import pytest

import sweeps
from sweeps.config.composer import Composer
from sweeps.config.config_files import ConfigFiles
from sweeps.config.overrides import Overrides
from sweeps.run.lifecycle import Lifecycle
from sweeps.search.plan import FIRST_STAGE, Plan
from sweeps.store.folder import SweepFolder, SweepState
from sweeps.store.identity import Identity
from sweeps.store.records import Trial
from trainer.worker.protocol import Outcome

OF_THE_STATE = {"state", "reason", "has_crashed", "attempt", "promoted_after", "provisional_after", "curves", "folds"}


def assigned(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            owner = ast.unparse(node.value)
            if node.attr in (Trial.model_fields if "trial" in owner else OF_THE_STATE) and owner != "self":
                yield ast.unparse(node)


def test_nothing_else_changes_a_trial():
    assert len(list(assigned("best.state, trial.metrics = 1, 2\ntrials[0].seconds += 1"))) == 3
    root = Path(sweeps.__file__).parent
    found = {(path.name, name) for path in root.rglob("*.py") for name in assigned(path.read_text())}
    # The inventory's entry is a sweep's.
    assert {pair for pair in found if pair[0] != "lifecycle.py"} <= {("inventory.py", "entry.state")}


@pytest.fixture
def sweep_of_one(tmp_path):
    plan = Plan(Composer(ConfigFiles(), Overrides({"data.path": str(tmp_path)})), multirun=False)
    state = SweepState(id="a", identity=Identity.model_construct(spaces={}, held_before={}))
    folder = SweepFolder(tmp_path, state)
    lifecycle = Lifecycle(plan, folder, lambda trial: None)
    yield lifecycle, lifecycle.create(FIRST_STAGE, {}, *plan.settle({}), None), folder
    lifecycle.close()


def test_each_change_of_state_is_stored_and_an_ended_trial_stays_so(sweep_of_one):
    lifecycle, trial, folder = sweep_of_one
    for change, state in (
        (lambda trial: lifecycle.conclude(trial, Outcome("paused")), "paused"),
        (lifecycle.promote, "unfinished"),
        (lambda trial: lifecycle.conclude(trial, Outcome("paused")), "paused"),
        (lifecycle.prune, "pruned"),
    ):
        change(trial)
        assert trial.state == state and folder.trials() == [trial]
    for change in (
        lifecycle.promote,
        lifecycle.promote_provisionally,
        lifecycle.revoke,
        partial(lifecycle.skip, reason=""),
    ):
        with pytest.raises(RuntimeError, match="is pruned"):
            change(trial)
    assert folder.trials() == [trial]
    assert "provisional_after" not in trial.model_dump()
