"""What operators ask and change. The CLI, the console and the gauges all call these.

    from tarry_ops import operations as ops

    with closing(ops.Deployment(settings)) as deployment:  # keep one; threads may share it
        ops.overview(deployment).automations[0].queue_age
        dead = ops.Selection(automations=("create_label",), statuses=("dead",))
        ops.list_runs(deployment, dead, limit=50, offset=0)
        ops.search(deployment, "order-1042")  # an event ID or an entity
        ops.timeline(deployment, "shop", "evt_1")
        ops.entity_queue(deployment, "shop", "order-1042")
        ops.dead_groups(deployment)[0].selection  # selects that group's letters

        plan = ops.plan_redrive(deployment, dead)  # or plan_discard, plan_cancel, plan_replay
        plan.preview  # nothing has changed yet
        ops.carry_out(deployment, plan, who="ana")  # returns once the workers have their orders
        ops.pause(deployment, "create_label", who="ana")

Every call blocks, prints nothing, returns msgspec structs with times in UTC, and raises
`TarryError` with a message for the operator. Text from events is returned as it is: escape it.
"""

from tarry_ops.operations.audit import Change, changes
from tarry_ops.operations.bulk import Outcome, Plan, Preview, carry_out
from tarry_ops.operations.cancel import plan_cancel, plan_discard
from tarry_ops.operations.dead_letters import DeadGroup, dead_groups, list_dead
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.erasure import ForgetPlan, forget
from tarry_ops.operations.events import Run, entity_queue, list_logged, list_runs, search
from tarry_ops.operations.overview import AutomationState, Overview, overview
from tarry_ops.operations.pausing import await_drained, pause, resume
from tarry_ops.operations.redrive import plan_redrive
from tarry_ops.operations.replay import plan_replay, plan_wake, stop_replays
from tarry_ops.operations.retirement import preview_retirement, retire
from tarry_ops.operations.selection import Selection, read_time
from tarry_ops.operations.timeline import Timeline, timeline

__all__ = [
    "AutomationState",
    "Change",
    "DeadGroup",
    "Deployment",
    "ForgetPlan",
    "Outcome",
    "Overview",
    "Plan",
    "Preview",
    "Run",
    "Selection",
    "Timeline",
    "await_drained",
    "carry_out",
    "changes",
    "dead_groups",
    "entity_queue",
    "forget",
    "list_dead",
    "list_logged",
    "list_runs",
    "overview",
    "pause",
    "plan_cancel",
    "plan_discard",
    "plan_redrive",
    "plan_replay",
    "plan_wake",
    "preview_retirement",
    "read_time",
    "resume",
    "retire",
    "search",
    "stop_replays",
    "timeline",
]
