"""What every section of a fabric file has in common."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

LONGEST_NAME = 64


def _printable(name: str) -> str:
    if not (
        0 < len(name) <= LONGEST_NAME and name.replace("\N{ZERO WIDTH JOINER}", "").isprintable()
    ):
        raise ValueError(f"a name is 1 to {LONGEST_NAME} printable characters")
    return name


Name = Annotated[str, AfterValidator(_printable)]


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )
