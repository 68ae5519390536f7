"""Finds the form of a user task or a start event, wherever its modeler keeps it."""

from collections.abc import Callable

from engine_ext.core.errors import InvalidInput, Problem
from engine_ext.core.forms import Field, Form
from engine_ext.spiff.forms.camunda_forms import CamundaFormReader, is_camunda_form
from engine_ext.spiff.forms.files import FormFile, Link, base_name
from engine_ext.spiff.forms.reader import FormReader, read_json
from engine_ext.spiff.forms.spiff_forms import SpiffFormReader
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.form_fields import FormFieldReader, fields_of
from engine_ext.spiff.parser.xml import CAMUNDA, SPIFF, ZEEBE, Xml, extensions, setting, text

_NO_FORM = "Any variables can be written here, and no rules are enforced."


def read_form(place: Place) -> tuple[Field, ...]:
    """The whole form, with its texts and conditions, goes to `context.forms`."""
    if (form := _form_of(place)) is None:
        return ()
    place.context.forms[place.node] = form
    return form.fields


def _form_of(place: Place) -> Form | None:
    node = place.node
    key = setting(node, ZEEBE + "formDefinition", "formKey") or node.get(CAMUNDA + "formKey", "")
    form_id = setting(node, ZEEBE + "formDefinition", "formId") or node.get(CAMUNDA + "formRef")
    if fields := fields_of(node):
        reader = FormFieldReader()
        return _read(place, None, reader, lambda: reader.read(fields))
    if form_id:
        return _linked(place, Link("form", form_id.strip()), form_id)
    if schema := _spiff_property(place, "formJsonSchemaFilename"):
        return _linked(place, Link.to_file(schema), schema)
    name = key.strip().rpartition(":")[2]
    if name and (embedded := _embedded(place, name)) is not None:
        own = Place(place.context, embedded, place.file)
        return _camunda_form(own, f"{place.file}#{name}", text(embedded).encode())
    if name.lower().endswith(".form"):
        return _linked(place, Link.to_file(name), name)
    if key := key or setting(node, ZEEBE + "formDefinition", "externalReference"):
        is_html = key.startswith("embedded:")
        what = "is HTML with scripts of its own" if is_html else "is not in these files"
        place.note(f"The form {key!r:.120} {what}, so it is not shown. {_NO_FORM}")
    return None


def _spiff_property(place: Place, name: str) -> str:
    found = extensions(place.node, SPIFF + "properties", f"*[@name='{name}']")
    return next((each.get("value", "").strip() for each in found), "")


def _embedded(place: Place, name: str) -> Xml | None:
    by_file = place.context.embedded_forms
    if place.file not in by_file:
        forms = place.node.getroottree().getroot().iter(ZEEBE + "userTaskForm")
        by_file[place.file] = {form.get("id", ""): form for form in forms}
    return by_file[place.file].get(name)


def _linked(place: Place, link: Link, name: str) -> Form | None:
    if (file := _file(place, link, name, _NO_FORM)) is None:
        return None
    if is_camunda_form(file.document) or file.name.lower().endswith(".form"):
        return _camunda_form(place, file.name, file.content)
    ui_name = _spiff_property(place, "formUiSchemaFilename")
    without = "The form is shown without it."
    ui = _file(place, Link.to_file(ui_name), ui_name, without) if ui_name else None
    reader, source = SpiffFormReader(), file.content + (ui.content if ui else b"")
    return _read(
        place,
        f"{file.name}#{ui_name}",
        reader,
        lambda: reader.read(file.document, ui and ui.document, source),
        file.name,
    )


def _file(place: Place, link: Link, name: str, otherwise: str) -> FormFile | None:
    file, is_kept = place.context.bundle.form_file(link, place.file)
    if file is None:
        place.note(f"The form {name!r:.120} is not among the files. {otherwise}")
    elif is_kept:
        place.note(f"The form {name!r:.120} is not among the files. The active version's is kept.")
    return file


def _camunda_form(place: Place, key: str, content: bytes) -> Form | None:
    reader = CamundaFormReader()
    file = key if key in place.context.bundle.files else None
    return _read(place, key, reader, lambda: reader.read(read_json(content), content), file)


def _read(
    place: Place,
    key: str | None,
    reader: FormReader,
    read: Callable[[], Form],
    file: str | None = None,
) -> Form | None:
    """Once for each `key`, however many tasks share the form."""
    context, form = place.context, None
    if key in context.read_forms:
        return context.read_forms[key]
    element = place.node.get("id")
    lead = f"{base_name(file)}: " if file else ""
    try:
        form = read()
    except InvalidInput as error:
        context.bundle.unreadable_forms.append(Problem(f"{lead}{error}", element, place.file))
    else:
        for note in dict.fromkeys(reader.notes):
            place.note(lead + note)
    if key is not None:
        context.read_forms[key] = form
    return form
