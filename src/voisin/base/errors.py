"""The exception for invalid input."""

from typing import Any

from voisin.base.diagnostics import Diagnostic


class InputError(ValueError):
    """Invalid data or parameters. The message gives the location, the cause and the fix.

    Commands print the message and exit with status 2.

    Attributes
    ----------
    code : str
        Identifies the condition, whatever the wording of the message.
    fields : dict
        The values in the message, by name. `file`, `line` and `column` give the location, if it is known.

    See Also
    --------
    Notice : The warning for inferences and omissions.

    Examples
    --------
    >>> from voisin import InputError, KNNClassifier
    >>> try:
    ...     KNNClassifier(metric="hamming").fit([[0], [1]], ["a", "b"])
    ... except InputError as error:
    ...     print(error.code, error.fields["parameter"])
    invalid_choice metric
    """

    def __init__(self, code: str, template: str, /, **fields: object) -> None:
        self.diagnostic = Diagnostic(code, template, **fields)
        super().__init__(str(self.diagnostic))

    @classmethod
    def from_diagnostic(cls, diagnostic: Diagnostic) -> "InputError":
        """Create the error whose message is `diagnostic`."""
        return cls(diagnostic.code, diagnostic.template, **diagnostic.fields)

    @property
    def code(self) -> str:
        return self.diagnostic.code

    @property
    def fields(self) -> dict[str, Any]:
        return self.diagnostic.fields

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).from_diagnostic, (self.diagnostic,), vars(self)
