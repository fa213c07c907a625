"""This module rewrites shell code so that each placeholder yields its value as data, wherever it stands.

A placeholder becomes a reference to its variable, quoted for its place in the code. Finding that place takes
a small reader of shell syntax: quotes, substitutions, arithmetic, comments and here-documents. Code for an
inner shell, as in `sh -c '...'`, is rewritten in the same way. Only the standard library is imported.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from batch_backend.model.placeholders import AS_INTEGER, AS_SHELL_WORD, Placeholder, Template, shell_word

SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh"})

# No job's text can hold a NUL, so NULs mark where something was taken out of it.
_MARK = re.compile(r"\0(\d+)\0")
_SPACE_OR_OPERATOR = " \t\n;&|()<>"
_KEYWORDS = frozenset({"if", "then", "else", "elif", "do", "while", "until", "!", "{", "time"})
_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_NEXT_IS_COMPARISON = re.compile(r"[^\s;&|()<>]*\s+-(eq|ne|lt|le|gt|ge)\s")
_ELEMENT_ASSIGNMENT = re.compile(r"\w+\[(?=[^\]\s]*\]\+?=)")
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>'"\\])+)""")
_VARIABLE = re.compile(r"\$(\w+|[@*#?$!-])?")


class _Place(Enum):
    """This is where in the code a placeholder stands."""

    UNQUOTED = auto()
    SINGLE_QUOTES = auto()
    ANSI_C_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    """The body of a here-document counts as this too."""
    ARITHMETIC = auto()
    """The shell evaluates text here, and would run the command in a value such as `a[$(command)]`."""


class _Expansion(NamedTuple):
    """An `_Expansion` is text such as `$HOME` that an outer shell works out for an inner one."""

    as_word: str
    in_here_document: str


class _Piece(NamedTuple):
    """A `_Piece` is part of a word that has been read."""

    code: str
    """The rewritten code."""
    meaning: str
    """What a program that is given the word receives, with a mark for each placeholder and expansion."""


class _HereDocument(NamedTuple):
    """A `_HereDocument` has been announced, and its body begins on the next line."""

    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    feeds_shell: bool
    operator_at: int
    """The position of its `<<` among the rewritten pieces."""


class Rewritten(NamedTuple):
    """This is shell code without placeholders, and the placeholders whose variables it reads."""

    code: str
    placeholders: list[Placeholder]


def rewrite(template: Template) -> Rewritten:
    """Return the shell code with a reference to a variable in place of each placeholder."""
    reader = _Reader.of(template)
    return Rewritten(reader.commands(), reader.used)


def preview(template: Template, params: Mapping[str, str]) -> str:
    """Return the shell code with one task's values written in. It is for people to read, not to be run."""
    return _Reader.of(template, params).commands()


def inner_script(template: Template) -> Template:
    """Return the argument to give to `sh -c` for this code.

    It first sets the variables that it reads, because a program such as sudo or docker between us and
    that shell does not pass the environment on.
    """
    rewritten = rewrite(template)
    return (*_assignments(rewritten.placeholders), rewritten.code)


def expects_script(words: Sequence[str]) -> bool:
    """Return whether the word that follows these is the script of a shell, as after `nice bash -lc`."""
    has_c_option = False
    for position in range(len(words) - 1, -1, -1):
        word = words[position]
        if os.path.basename(word) in SHELLS:
            return has_c_option
        is_value_of_o = position > 0 and re.fullmatch(r"[-+][a-z]*[oO]", words[position - 1])
        if not is_value_of_o and not word.startswith(("-", "+")):
            return False
        has_c_option |= bool(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", word))
    return False


def _assignments(placeholders: list[Placeholder]) -> Template:
    pieces: list[str | Placeholder] = []
    for placeholder in dict.fromkeys(placeholders):
        pieces += [f"{placeholder.variable}=", placeholder.with_part(AS_SHELL_WORD), "; "]
    return tuple(pieces)


def _escape(text: str, special: str) -> str:
    return re.sub(f"([{re.escape(special)}])", r"\\\1", text)


class _Reader:
    """A `_Reader` goes through shell code once. Each method reads one construct and returns it rewritten."""

    def __init__(
        self, text: str, marked: list[Placeholder | _Expansion], params: Mapping[str, str] | None
    ) -> None:
        self._text = text
        self._position = 0
        self._marked = marked
        """This is what each mark in the text stands for, by its number."""
        self._params = params
        """If this is set, values are written in for a preview."""
        self.used: list[Placeholder] = []

    @classmethod
    def of(cls, template: Template, params: Mapping[str, str] | None = None) -> "_Reader":
        reader = cls("", [], params)
        reader._text = "".join(piece if isinstance(piece, str) else reader._mark(piece) for piece in template)
        return reader

    # Moving through the text

    def _at(self, *prefixes: str) -> bool:
        return self._text.startswith(prefixes, self._position)

    def _at_end(self) -> bool:
        return self._position >= len(self._text)

    def _take(self, length: int = 1) -> str:
        self._position += length
        return self._text[self._position - length : self._position]

    def _take_match(self, pattern: str | re.Pattern[str]) -> str:
        match = re.compile(pattern).match(self._text, self._position)
        return self._take(len(match[0])) if match else ""

    def _mark(self, meaning: Placeholder | _Expansion) -> str:
        self._marked.append(meaning)
        return f"\0{len(self._marked) - 1}\0"

    def _reader_of(self, text: str) -> "_Reader":
        """Return a reader for a part of this text, which runs in the same shell."""
        reader = _Reader(text, self._marked, self._params)
        reader.used = self.used
        return reader

    # Placeholders

    def _replace_marks(self, text: str, place: _Place) -> str:
        def replace(match: re.Match[str]) -> str:
            meaning = self._marked[int(match[1])]
            return self._reference(meaning, place) if isinstance(meaning, Placeholder) else match[0]

        return _MARK.sub(replace, text)

    def _reference(self, placeholder: Placeholder, place: _Place) -> str:
        if self._params is not None:
            return _written_in(placeholder.value(self._params), place)
        if place == _Place.ARITHMETIC:
            placeholder = placeholder.with_part(AS_INTEGER)
        self.used.append(placeholder)
        quoted = shell_word((placeholder,))
        match place:
            case _Place.UNQUOTED:
                return quoted
            case _Place.SINGLE_QUOTES:
                return f"'{quoted}'"
            case _Place.ANSI_C_QUOTES:
                return f"'{quoted}$'"
            case _Place.DOUBLE_QUOTES:
                return f"${{{placeholder.variable}}}"
            case _Place.ARITHMETIC:
                return f"${{{placeholder.variable}:?is used in arithmetic but is not a whole number}}"

    def _placeholder(self, place: _Place) -> _Piece:
        mark = self._take_match(_MARK)
        return _Piece(self._replace_marks(mark, place), mark)

    def _has_placeholder(self, text: str) -> bool:
        return any(isinstance(self._marked[int(number)], Placeholder) for number in _MARK.findall(text))

    # Commands

    def commands(self, *, until_parenthesis: bool = False) -> str:
        """Read commands to the end of the text, or to the parenthesis that closes a substitution."""
        code: list[str] = []
        words: list[str] = []  # of the current command
        here_documents: list[_HereDocument] = []
        open_parentheses = 0
        open_cases = 0
        in_test = False
        while not self._at_end():
            if self._at(")") and until_parenthesis and not open_parentheses and not open_cases:
                break
            if self._at("#"):
                code.append(self._comment())
            elif self._at("((") and words in ([], ["for"]):
                code.append(self._take(2) + self._arithmetic("))"))
            elif self._at("<<<", "\\\n"):
                code.append(self._take_match(r"<<<|\\\n"))
            elif announced := _HERE_DOCUMENT.match(self._text, self._position):
                here_documents.append(_here_document(announced, words, len(code)))
                code.append(self._replace_marks(self._take(len(announced[0])), _Place.UNQUOTED))
            elif self._at(*_SPACE_OR_OPERATOR):
                character = self._take()
                code.append(character)
                if character == "(":
                    open_parentheses += 1
                elif character == ")":
                    open_parentheses = max(0, open_parentheses - 1)
                elif character == "\n":
                    for here_document in here_documents:
                        self._read_here_document(here_document, code)
                    here_documents.clear()
                if character in "\n;&|()":
                    words = []
            else:
                word = self._command_word(words, in_test)
                code.append(word.code)
                if not words and word.code in ("case", "esac"):
                    open_cases = max(0, open_cases + (1 if word.code == "case" else -1))
                if word.code in ("[[", "]]"):
                    in_test = word.code == "[["
                if words or word.code not in _KEYWORDS:
                    words.append(word.meaning)
        return "".join(code)

    def _comment(self) -> str:
        def as_written(match: re.Match[str]) -> str:
            meaning = self._marked[int(match[1])]
            return meaning.written if isinstance(meaning, Placeholder) else match[0]

        return _MARK.sub(as_written, self._take_match(r"[^\n]*"))

    def _command_word(self, before: list[str], in_test: bool) -> _Piece:
        """Read the word that follows the words `before` in a command."""
        follows_comparison = bool(before) and before[-1] in _COMPARISONS
        is_compared = follows_comparison or _NEXT_IS_COMPARISON.match(self._text, self._position)
        if (in_test and is_compared) or before[:1] == ["let"]:
            start = self._position
            word = self._word()
            return word._replace(
                code=self._replace_marks(self._text[start : self._position], _Place.ARITHMETIC)
            )
        element = self._take_match(_ELEMENT_ASSIGNMENT)
        if element:
            element += self._arithmetic("]")
        word = self._word()
        is_script = expects_script(before) or before[:1] == ["eval"]
        if is_script and (script := self._inner_script(word.meaning)):
            return word._replace(code="".join(self._as_word(piece) for piece in script))
        return word._replace(code=element + word.code)

    # Words

    def _word(self) -> _Piece:
        pieces = []
        while not self._at_end() and not self._at(*_SPACE_OR_OPERATOR):
            pieces.append(self._unquoted_piece())
        return _joined(pieces)

    def _unquoted_piece(self) -> _Piece:
        if self._at("\0"):
            return self._placeholder(_Place.UNQUOTED)
        if self._at("\\"):
            escape = self._take_match(r"\\[^\0]?")
            return _Piece(escape, escape[1:].replace("\n", ""))
        if self._at("'"):
            quoted = self._take_match(r"'[^']*'?")
            return _Piece(self._replace_marks(quoted, _Place.SINGLE_QUOTES), quoted[1:-1])
        if self._at("$'"):
            code = self._replace_marks(self._take_match(r"(?s)\$'([^'\\]|\\.)*'?"), _Place.ANSI_C_QUOTES)
            return _Piece(code, self._mark(_Expansion(as_word=code, in_here_document=code)))
        if self._at('"'):
            opening = self._take()
            inside = self._double_quoted(closing='"')
            return inside._replace(code=opening + inside.code + self._take())
        if self._at("$", "`"):
            return self._expansion(in_quotes=False)
        character = self._take()
        return _Piece(character, character)

    def _double_quoted(self, closing: str) -> _Piece:
        """Read up to the closing quote or, with none, the whole body of a here-document."""
        pieces = []
        while not self._at_end() and not (closing and self._at(closing)):
            if self._at("\0"):
                pieces.append(self._placeholder(_Place.DOUBLE_QUOTES))
            elif self._at("$", "`"):
                pieces.append(self._expansion(in_quotes=True))
            elif escape := self._take_match(rf"\\[\\$`\n{closing}]"):
                pieces.append(_Piece(escape, escape[1].replace("\n", "")))
            else:
                character = self._take()
                pieces.append(_Piece(character, character))
        return _joined(pieces)

    def _expansion(self, *, in_quotes: bool) -> _Piece:
        if self._at("`"):
            inside = self._take_match(r"(?s)`([^`\\]|\\.)*")[1:]
            code = "`" + self._reader_of(inside).commands() + self._take()
        elif self._at("$(("):
            code = self._take(3) + self._arithmetic("))")
        elif self._at("$["):
            code = self._take(2) + self._arithmetic("]")
        elif self._at("$("):
            code = self._take(2) + self.commands(until_parenthesis=True) + self._take()
        elif self._at("${"):
            code = self._parameter_expansion(in_quotes=in_quotes)
        else:
            code = self._take_match(_VARIABLE)
            if code == "$" and self._at("\0"):
                return _Piece("\\$", "$")  # or it would join the reference that follows
        return _Piece(code, self._mark(_Expansion(as_word=f'"{code}"', in_here_document=code)))

    def _parameter_expansion(self, *, in_quotes: bool) -> str:
        code = self._take_match(r"\$\{[#!]?(\w+|[@*])?")
        if self._at("["):
            code += self._take() + self._arithmetic("]")
        if offset := self._take_match(r":(?![-=+?])"):
            return code + offset + self._arithmetic("}")
        while not self._at_end() and not self._at("}"):
            code += self._take() if in_quotes and self._at("'") else self._unquoted_piece().code
        return code + self._take()

    def _arithmetic(self, closing: str) -> str:
        """Read an arithmetic expression, and the bracket that closes it."""
        code = ""
        while not self._at_end() and not self._at(closing):
            if self._at("\0"):
                code += self._placeholder(_Place.ARITHMETIC).code
            elif self._at("$", "`"):
                code += self._expansion(in_quotes=True).code
            elif self._at("("):
                code += self._take() + self._arithmetic(")")
            elif self._at("["):
                code += self._take() + self._arithmetic("]")
            else:
                code += self._take()
        return code + self._take(len(closing))

    # Code for an inner shell

    def _inner_script(self, script: str) -> list[str | Placeholder | _Expansion] | None:
        """Return the pieces of the rewritten script, or None if it can stay as it is.

        A script that is just one placeholder stays too: that can only mean that the value is the code.
        """
        if self._params is not None or not self._has_placeholder(script) or _MARK.fullmatch(script):
            return None
        inner = _Reader(script, self._marked, None)
        code = inner.commands()
        pieces: list[str | Placeholder | _Expansion] = [*_assignments(inner.used)]
        self.used += [piece for piece in pieces if isinstance(piece, Placeholder)]
        for number, text in enumerate(_MARK.split(code)):
            is_mark = number % 2 == 1
            if is_mark and f"\0{text}\0" in self._text:
                pieces.append(f"\0{text}\0")  # it belongs to a shell still further out
            elif text:
                pieces.append(self._marked[int(text)] if is_mark else text)
        return pieces

    @staticmethod
    def _as_word(piece: str | Placeholder | _Expansion) -> str:
        return piece.as_word if isinstance(piece, _Expansion) else shell_word((piece,))

    def _as_here_text(self, piece: str | Placeholder | _Expansion) -> str:
        if isinstance(piece, _Expansion):
            return piece.in_here_document
        if isinstance(piece, Placeholder):
            return self._reference(piece, _Place.DOUBLE_QUOTES)
        return _escape(piece, "\\$`")

    def _read_here_document(self, document: _HereDocument, code: list[str]) -> None:
        """Read the body and its last line, and add them to `code`."""
        tabs = r"\t*" if document.strips_tabs else ""
        last_line = re.compile(rf"^{tabs}{re.escape(document.delimiter)}$|\Z", re.MULTILINE)
        end = last_line.search(self._text, self._position)
        assert end
        body = self._take(end.start() - self._position)
        ending = self._take(len(end[0]))
        if self._params is not None or not self._has_placeholder(body):
            code += [self._replace_marks(body, _Place.DOUBLE_QUOTES), ending]
            return
        if document.is_quoted:
            # Nothing is expanded in a quoted here-document. So it becomes a plain one, with its text escaped.
            body = _escape(body, "\\$`")
            ending = f"END_OF_HERE_DOCUMENT_{document.operator_at}"
            code[document.operator_at] = f"<<-{ending}" if document.strips_tabs else f"<<{ending}"
        text = self._reader_of(body)._double_quoted(closing="")
        script = self._inner_script(text.meaning) if document.feeds_shell else None
        code += ["".join(map(self._as_here_text, script)) if script else text.code, ending]


def _here_document(announced: re.Match[str], words: list[str], operator_at: int) -> _HereDocument:
    delimiter = re.sub(r"""['"\\]""", "", announced[2])
    operands = [word for word in words if not word.startswith("-")]
    return _HereDocument(
        delimiter=delimiter,
        is_quoted=delimiter != announced[2],
        strips_tabs=bool(announced[1]),
        feeds_shell=bool(operands) and os.path.basename(operands[-1]) in SHELLS,
        operator_at=operator_at,
    )


def _joined(pieces: list[_Piece]) -> _Piece:
    return _Piece("".join(piece.code for piece in pieces), "".join(piece.meaning for piece in pieces))


def _written_in(value: str, place: _Place) -> str:
    match place:
        case _Place.UNQUOTED:
            return shlex.quote(value)
        case _Place.SINGLE_QUOTES | _Place.ANSI_C_QUOTES:
            return value.replace("'", "'\\''")
        case _:
            return _escape(value, '\\$`"')
