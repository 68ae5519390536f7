"""The parser of call activities: which process they run, and which variables pass."""

from engine_ext.core.text import listed
from engine_ext.spiff.parser.activities import UserTaskParser
from engine_ext.spiff.parser.bindings import call_binding, called_id, is_expression
from engine_ext.spiff.parser.dialects import CAMUNDA_7_FAMILY, dialect_of
from engine_ext.spiff.parser.extensions import passed, read_data_handling
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    ZEEBE,
    Xml,
    extension,
    extensions,
    flag,
    tag,
    uses,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.calls import CallActivity, CallFrame
from engine_ext.spiff.specs.mappings import Assignments, Constant, Variable
from engine_ext.spiff.specs.scopes import ProcessSpec

_NEED_A_FRAME = (f"{CAMUNDA}executionListener", f"{ZEEBE}executionListeners/*")
_NEED_A_FRAME_IN_CAMUNDA_7 = (f"{CAMUNDA}inputOutput/*", f"{CAMUNDA}*[@local='true']")


class CallParser(UserTaskParser):
    def create_task(self) -> Node:
        place, bundle = self.place, self.place.context.bundle
        name = bundle.callee(self.node)
        if is_expression(name):
            return self._frame(self._possible_callees(name))
        if name in bundle.processes and bundle.processes[name].size:
            self._check_binding(name)
            if self._needs_frame(name):
                return self._frame([name])
            spec = self.build(CallActivity, subworkflow_spec=name)
            place.context.calls.append(spec)
            return spec
        if not name or name in bundle.processes:
            place.note("The call has no process to run, so it waits like a task.")
        elif name not in bundle.global_tasks:
            kind, value = call_binding(self.node)
            what = f"Version {value} of the process" if value else "The process"
            when = "with the diagram" if kind == "deployment" else "first, or with the diagram"
            place.refuse(f"{what} {name!r} is missing. Deploy it {when}.", "missing")
        elif tag(bundle.global_tasks[name]) in ("globalScriptTask", "globalBusinessRuleTask"):
            message = "Global script and rule tasks are not supported. Use an ordinary one."
            place.refuse(message, "unsupported")
        return super().create_task()

    def _possible_callees(self, expression: str) -> list[str]:
        place, bundle = self.place, self.place.context.bundle
        names = bundle.possible_callees(self.node)
        if missing := [name for name in names if name not in bundle.processes]:
            place.refuse(f"It may call {listed(missing, 10)}, which is missing.", "missing")
        elif not names:
            place.refuse(
                f"There is no process that {expression} could name. Deploy those that it may call "
                "first, or with the diagram. Among many, list their ids in a property `calls`.",
                "missing",
            )
        else:
            place.note(f"It can call {listed(names, 20)}. For another, deploy it again.")
        for name in (names := [name for name in names if name not in missing]):
            self._check_binding(name)
        return names

    def _check_binding(self, name: str) -> None:
        called = self.place.context.called
        if problem := called and called.why_not_bound(name, call_binding(self.node)):
            self.place.refuse_unless_stored(problem, "missing")

    def _needs_frame(self, name: str) -> bool:
        paths = _NEED_A_FRAME + _NEED_A_FRAME_IN_CAMUNDA_7 * self._follows_camunda_7(name)
        local = flag(self.node, CAMUNDA + "useLocalScopeForOutParameters")
        has_own = any(extension(self.node, path) is not None for path in paths)
        return has_own or (local and self._follows_camunda_7(name))

    def _frame(self, names: list[str]) -> CallFrame:
        context, source = self.place.context, called_id(self.node)
        frame = self.build(CallFrame)
        frame.content = ProcessSpec(name=f"{self.key} [calls]")
        frame.calls = {}
        if source.startswith("="):
            frame.callee = self.place.expression(source)
        else:
            frame.callee = self.place.template(source) if "{" in source else Constant(names[0])
        for name in names:
            call = CallActivity(frame.content, f"{self.key} [calls {name}]", subworkflow_spec=name)
            call.event_kind = None
            frame.calls[name] = context.specs[call.name] = call
            context.calls.append(call)
        return frame

    def read_data(self, spec: Node) -> None:
        read_data_handling(self.place, spec)
        if isinstance(spec, CallActivity):
            self._read_passing(spec, spec)
        elif isinstance(spec, CallFrame):
            for call in spec.calls.values():
                call.element = spec.element
                self._read_passing(call, spec)

    def _read_passing(self, call: CallActivity, activity: Node) -> None:
        """Everything goes in and out, unless the dialect's settings say otherwise."""
        node = self.node
        callee = self.place.context.bundle.processes[call.spec].node
        if (zeebe := extension(node, ZEEBE + "calledElement")) is not None:
            call.sealed = not flag(zeebe, "propagateAllParentVariables", default=True)
            call.takes_locals = call.sealed and call is not activity
            call.returns_all = bool(call is not activity and activity.output_mappings) or (
                not activity.output_mappings
                and flag(zeebe, "propagateAllChildVariables", default=True)
            )
        elif self._follows_camunda_7(call.spec):
            self._read_camunda_7(call)
        elif self._mappings("in") or self._mappings("out"):
            self._read_as_first_edition(call)
        elif uses(callee, SPIFF):
            if inputs := _declared(callee, "dataInput"):
                call.sealed, call.input_mappings = True, inputs
            if outputs := _declared(callee, "dataOutput"):
                call.returns_all, call.output_mappings = False, outputs

    def _mappings(self, direction: str) -> list[Xml]:
        entries = extensions(self.node, CAMUNDA + direction)
        return [entry for entry in entries if entry.get("businessKey") is None]

    def _follows_camunda_7(self, name: str) -> bool:
        node, callee = self.node, self.place.context.bundle.processes[name].node
        says_so = any(extension(node, CAMUNDA + each) is not None for each in ("in", "out"))
        says_so = says_so or node.get(CAMUNDA + "inheritVariables") is not None
        by_file = dialect_of(node) in CAMUNDA_7_FAMILY and dialect_of(callee) != "spiff"
        is_zeebe = extension(node, ZEEBE + "calledElement") is not None
        return (says_so or by_file) and not is_zeebe and not self.place.keeps_first_edition()

    def _read_camunda_7(self, call: CallActivity) -> None:
        """Nothing passes but what is mapped. A `local` mapping reads or writes the frame."""
        place, ins, outs = self.place, self._mappings("in"), self._mappings("out")
        inherits = flag(self.node, CAMUNDA + "inheritVariables")
        all_local = flag(self.node, CAMUNDA + "useLocalScopeForOutParameters")
        local = [entry for entry in outs if all_local or flag(entry, "local")]
        outward = [entry for entry in outs if entry not in local]
        call.sealed = not (inherits or _has_all([e for e in ins if not flag(e, "local")]))
        call.takes_locals = _has_all([entry for entry in ins if flag(entry, "local")])
        call.input_mappings = Assignments(passed(place, ins))
        call.outs, call.returns_all = Assignments(passed(place, outward)), _has_all(outward)
        call.local_outs = Assignments(passed(place, local))
        call.returns_all_locally, call.returns_when_thrown = _has_all(local), True
        keys = (each.get("businessKey") for each in extensions(self.node, CAMUNDA + "in"))
        if any(key and "businesskey" not in key.lower() for key in keys):
            place.note("The called process gets no business key of its own: it shares the case's.")
        if not (ins or outs or inherits):
            place.note("As in Camunda 7, no variables pass in or out. Map those that should.")

    def _read_as_first_edition(self, call: CallActivity) -> None:
        ins, outs = self._mappings("in"), self._mappings("out")
        call.sealed, call.returns_all = not _has_all(ins), _has_all(outs)
        inputs = call.input_mappings.targets + passed(self.place, ins)
        outputs = passed(self.place, outs) + call.output_mappings.targets
        call.input_mappings, call.output_mappings = Assignments(inputs), Assignments(outputs, True)


def _has_all(entries: list[Xml]) -> bool:
    return any(entry.get("variables") == "all" for entry in entries)


def _declared(process: Xml, direction: str) -> Assignments:
    names = [n.get("id", "") for n in process.iterfind(f"{BPMN}ioSpecification/{BPMN}{direction}")]
    return Assignments(tuple(((name,), Variable(name)) for name in names))
