from engine_ext.diagrams import Diagram
from engine_ext.simulation import Play, Simulator, load_scenario

HEAD = 'versions.A.files = ["a.bpmn"]\n'


def one_task(process="claim"):
    diagram = Diagram(process)
    review = diagram.add("userTask", "Review")
    diagram.chain(diagram.add("startEvent"), review, diagram.add("endEvent"))
    return diagram


def write_scenario(folder, text, diagram=None):
    (folder / "a.bpmn").write_bytes((diagram or one_task()).to_xml(layout=False))
    (folder / "scenario.toml").write_text(text, encoding="utf-8")
    return folder


def traces_of(scenario, cases, *, seed=1, version=None):
    with Simulator() as simulator:
        play = Play(simulator, load_scenario(scenario), seed=seed)
        play.schedule(range(1, cases + 1), version=version)
        simulator.run()
        return list(simulator.engine.log.traces(play.process))


def days(trace):
    return (trace.ended - trace.started).total_seconds() / 86400
