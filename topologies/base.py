"""What every section of a fabric file has in common."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


def _printable(name: str) -> str:
    if not (0 < len(name) <= 64 and name.replace("\N{ZERO WIDTH JOINER}", "").isprintable()):
        raise ValueError("a name is 1 to 64 printable characters")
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
