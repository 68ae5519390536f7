"""Tables and forms without their diagram, and what a deployment says about new cases."""

import io

import pytest
from click.testing import CliRunner

from engine_ext import Engine
from engine_ext.cli import main
from engine_ext.core.errors import Conflict, InvalidInput, InvalidModel
from tests.forms.support import LINK, component, form_file, one_task, spiff
from tests.spiff.support import diagram, extended, node, paths
from tests.web.visitors import Visitor


def table(fee, name="fees.dmn", decision="fees"):
    content = f"""<definitions xmlns="https://www.omg.org/spec/DMN/20191111/MODEL/" id="d">
        <decision id="{decision}"><decisionTable><output name="fee"/>
        <rule><outputEntry><text>{fee}</text></outputEntry></rule>
        </decisionTable></decision></definitions>"""
    return name, content.encode()


def form(key, name="review.form"):
    return name, form_file(component("textfield", key))


def named(process, bpmn):
    return f"{process}.bpmn", bpmn.replace(b'<process id="p"', f'<process id="{process}"'.encode())


def permit(process="p"):
    rule = node("businessRuleTask", "r", camunda__decisionRef="fees")
    return named(process, diagram(rule, node("userTask", "a", extended(LINK)), paths("s r a e")))


def new_case(engine, process="p"):
    case = engine.start(process)
    return case.variables["fee"], [field.name for field in case.tasks[0].form]


@pytest.fixture
def office(scratch_engine):
    scratch_engine.deploy(permit(), table(100), form("remarks"))
    return scratch_engine


def test_a_table_or_form_alone_makes_a_version_with_the_other_files(engine):
    engine.deploy(permit(), table(100), form("remarks"))
    running = engine.start("p")
    second = engine.deploy(table(150, "fees (1).dmn"))
    assert (second.label, second.new_cases) == ("v2", "none")
    assert "New cases of p do not use it: they start on v1." in second.outlook
    assert new_case(engine) == (100, ["remarks"])

    third = engine.deploy(form("reasons"), activate=True)
    assert (third.new_cases, new_case(engine)) == ("all", (100, ["reasons"]))
    assert "those of v1, not the later v2." in third.outlook
    engine.deploy(form("reasons"), base="v2", activate=True)
    assert new_case(engine) == (150, ["reasons"])
    assert engine.instance(running.id).tasks[0].form[0].name == "remarks"


def test_a_file_that_was_deployed_before_gives_its_version(office):
    office.deploy(table(150), activate=True)
    again = office.deploy(table(100))
    assert (again.label, again.new_cases) == ("v1", "none")
    assert "nothing new was stored. New cases of p do not use it" in again.outlook
    assert office.deploy(table(150)).new_cases == "all"
    with pytest.raises(Conflict, match="made from other files"):
        office.deploy(table(200), label="v1")


def test_a_running_experiment_decides_which_versions_get_new_cases(office):
    office.deploy(table(150))
    office.ppis.define("p", "time", measure="duration")
    office.experiments.start("p", ["v1", "v2"], ppi="time")
    assert "shares them among v1, v2" in office.deploy(table(200)).outlook
    assert [each.new_cases for each in office.versions.list("p")] == ["some", "some", "none"]
    assert "only in part" in office.activate("p", "v1").outlook
    assert {office.start("p").version for _ in range(20)} == {"v1", "v2"}
    office.experiments.pause("p")
    assert office.deploy(table(100)).new_cases == "all"
    office.experiments.resume("p")
    assert "The experiment has stopped" in office.deploy(table(200), activate=True).outlook
    assert new_case(office)[0] == 200


def test_an_applications_hook_is_mentioned(office):
    office.hooks.choose_version(lambda case: "v1")
    assert "hook may decide otherwise" in office.deploy(table(150), activate=True).outlook


def test_a_shared_table_is_deployed_for_one_process_at_a_time(office):
    office.deploy(permit("q"), table(100), form("remarks"))
    with pytest.raises(InvalidModel, match="their own copy: p, q"):
        office.deploy(table(150))
    version = office.deploy(table(150), process="q", activate=True)
    assert "The copy in p is unchanged." in version.outlook
    assert (new_case(office, "p")[0], new_case(office, "q")[0]) == (100, 150)


def test_a_caller_keeps_the_called_process_with_its_table_and_form(office):
    caller = named("outer", diagram(node("callActivity", "c", calledElement="p"), paths("s c e")))
    office.deploy(caller)
    version = office.deploy(table(150), form("reasons"), activate=True)
    assert version.process == "p"
    assert "Calls from outer keep the version" in version.outlook
    [task] = office.start("outer").tasks
    assert (task.inputs["fee"], task.form[0].name) == (100, "remarks")
    office.deploy(caller, activate=True)
    [task] = office.start("outer").tasks
    assert (task.inputs["fee"], task.form[0].name) == (150, "reasons")


def test_a_changed_process_id_is_pointed_out(office):
    version = office.deploy(("p.bpmn", permit("p2")[1]), table(150))
    assert "a new process, because no other has its id: cases of p do not use it" in version.outlook


def test_what_fits_nowhere_is_refused(office):
    other = table(1, "other.dmn", "discounts")
    with pytest.raises(InvalidModel, match="No active version uses it"):
        office.deploy(other)
    with pytest.raises(InvalidModel, match="no use for discounts"):
        office.deploy(table(150), other)
    with pytest.raises(InvalidModel, match="cannot be read"):
        office.deploy(("review.form", b"{"))
    with pytest.raises(InvalidInput, match="have a base"):
        office.deploy(permit(), table(150), base="v1")
    assert len(office.versions.list("p")) == 1


def test_a_stored_version_never_gains_or_loses_a_form(database_url):
    with Engine(database_url) as engine:
        engine.deploy(permit(), table(100))
        engine.deploy(form("remarks"), activate=True)
        [note] = engine.deploy(permit(), table(150)).notes
        assert "The active version's is kept" in note.message
        engine.deploy(form("reasons"), activate=True)
    with Engine(database_url) as engine:
        forms = [engine.start("p", version=f"v{n}").tasks[0].form for n in (1, 2, 3, 4)]
    assert [form and form[0].name for form in forms] == [(), "remarks", "remarks", "reasons"]


def test_renaming_a_schema_to_mend_its_link_makes_a_new_version(scratch_engine):
    files = spiff({"properties": {"x": {}}})
    scratch_engine.deploy(*[(name.replace("schema", "typo"), body) for name, body in files.items()])
    assert scratch_engine.deploy(*files.items()).label == "v2"


def test_rest_and_the_page_deploy_a_file_alone(office, host, api):
    version = api.deploy(table(150), activate="true")
    assert (version["label"], version["new_cases"]) == ("v2", "all")
    unlinked = {"files": [(io.BytesIO(one_task(LINK).replace(b'"f"', b'"g"')), "p.bpmn")]}
    assert "not among" in api("POST /deployments/check", data=unlinked)["notes"][0]["message"]
    name, content = form("reasons")
    page = (
        Visitor(host, "owner").open("/deploy").submit("Deploy", files=(io.BytesIO(content), name))
    )
    assert "Version v3 is deployed. Its other files are those of v2. New cases of p do" in page.text


def test_the_command_deploys_a_file_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in (permit(), table(100), table(150, "new.dmn")):
        (tmp_path / name).write_bytes(content)

    def deploy(*arguments):
        return CliRunner().invoke(main, ["deploy", *arguments]).output

    assert "No active version uses it" in deploy("new.dmn")
    assert "New cases of p start on it." in deploy("p.bpmn", "fees.dmn")
    assert "p can be deployed" in deploy("new.dmn", "--check")
    assert "New cases of p do not use it" in deploy("new.dmn")
    assert "Version v2 is deployed, and is active." in deploy("new.dmn", "--activate")
