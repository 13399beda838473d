"""What a pickle says, as inert values. Its opcodes are only read: nothing is imported, looked up or called."""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

MOST_OPCODES = 3_000_000
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False)
class Opaque:
    """A name, or what calling one would have given."""

    name: str = ""


def describe_pickle(stream: IO[bytes], call: Callable[[str, Any], Any], load: Callable[[Any], Any]) -> Any:
    """`call` gives what stands for a name and its arguments, and `load` for a persistent id. It raises ValueError."""
    machine = _Machine(call, load)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if count > MOST_OPCODES:
                raise ValueError(f"its pickle has over {MOST_OPCODES:,} opcodes")
            if opcode.name == "STOP":
                return machine.stack.pop()
            machine.step(opcode, argument)
    except (LookupError, TypeError, AttributeError, MemoryError, OverflowError):
        pass
    raise ValueError("its pickle is malformed")


class _Machine:
    def __init__(self, call: Callable[[str, Any], Any], load: Callable[[Any], Any]) -> None:
        self._call, self._load = call, load
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer.pop()
        return items

    def step(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        name = opcode.name
        if name == "MARK":
            self._outer.append(self.stack)
            self.stack = []
        elif name.endswith("PUT") or name == "MEMOIZE":
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif name not in ("PROTO", "FRAME"):
            marked = self._since_mark() if pickletools.markobject in opcode.stack_before else None
            before = opcode.stack_before
            taken = self._pop(len(before) if marked is None else before.index(pickletools.markobject))
            self.stack += [self._result(name, argument, taken, marked or [])] * len(opcode.stack_after)

    def _result(self, name: str, argument: Any, taken: list[Any], marked: list[Any]) -> Any:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name.endswith("GET"):
            return self._memo[argument]
        if name.startswith("TUPLE"):
            return (*taken, *marked)
        if name in ("EMPTY_LIST", "LIST"):
            return marked
        if name in ("EMPTY_DICT", "DICT"):
            return _filled({}, marked)
        if name in ("SETITEM", "SETITEMS"):
            return _filled(taken[0], taken[1:] + marked)
        if name in ("APPEND", "APPENDS") and isinstance(taken[0], list):
            taken[0].extend(taken[1:] + marked)
        if name in ("APPEND", "APPENDS", "ADDITEMS", "BUILD", "DUP"):
            return taken[0]
        if name in ("GLOBAL", "STACK_GLOBAL"):
            return Opaque(".".join(argument.split(" ") if name == "GLOBAL" else taken))
        if name == "REDUCE" and isinstance(taken[0], Opaque):
            return self._call(taken[0].name, taken[1])
        if name == "BINPERSID":
            return self._load(taken[0])
        return Opaque() if taken or argument is None or name.startswith(("EXT", "INST", "PERSID")) else argument


def _filled(target: Any, items: list[Any]) -> Any:
    """Only plain keys are hashed: a deep tuple could take for ever."""
    if isinstance(target, dict):
        keys = (key if isinstance(key, str) else Opaque() for key in items[::2])
        target.update(zip(keys, items[1::2], strict=True))
    return target
