"""One model for the forms of all modelers, and what such a form accepts."""

from engine_ext.core.forms.model import Field, Form

__all__ = ["Field", "Form"]
