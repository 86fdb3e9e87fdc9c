"""What a run does when an operation is not recorded. A new way to handle that is one subclass."""

from chatscript.core.callsite import format_call_site
from chatscript.core.item_scope import get_current_scope
from chatscript.core.messages import Take
from chatscript.core.run import get_run
from chatscript.errors import ChatscriptError, NotRecorded
from chatscript.replay.lookup import look_up_or_record
from chatscript.replay.operation import Operation, Result


class MissHandler:
    """The default: execute the operation. Activate another with `run.derive({MissHandler: handler})`."""

    def handle_miss(self, operation: Operation) -> Take:
        """Return the take to record for `operation`, or raise."""
        return operation.execute(operation)

    def resolve(self, operation: Operation) -> Result:
        """Replay `operation` or record the take of `handle_miss`, and note which in the budget and scope."""
        try:
            take, replayed = look_up_or_record(operation, self.handle_miss)
        except ChatscriptError as error:
            get_current_scope().record_miss(error if error.fatal else None)
            raise
        if replayed:
            get_run().budget.record_take(take, replayed=True)
        elif not operation.resolver:  # a tool that runs is no request
            get_current_scope().record_miss()
        return take, replayed


class OfflineHandler(MissHandler):
    """Stops the run at the first miss."""

    def handle_miss(self, operation: Operation) -> Take:
        raise get_run().budget.record_stop_error(
            NotRecorded(
                f"{operation.label} is not recorded{format_call_site()}: {operation.explain_miss()}\n"
                "This run is offline. Run it online once to record that."
            )
        )


def resolve_operation(operation: Operation) -> Result:
    """Return the result of `operation`. Everything that is replayed or recorded goes through here."""
    handler_type = MissHandler if operation.mode.may_request else OfflineHandler
    return get_run().get_component(handler_type).resolve(operation)
