"""Passwords on the command lines of storage, database, registry and proxy clients, where no name gives them away."""

import re
from collections.abc import Iterator

from verlkit.credentials.form import WORD_START, Form, Span
from verlkit.credentials.named import value_at

_GAP = rb"""(?:(?:[ \t]|\\\r?\n)+|["'], ["'])"""  # between the words of a command, or of a Python list
_WORD = rb"""[^\s-][^\s,]*+,?"""
_COMMAND = re.compile(rb"(?:\\\r?\n|(?! \|| &&|; )[^\n]){0,2000}")


def _option(names: bytes) -> bytes:
    """Its value follows after a space, after =, or at once."""
    return rb"""(?<=[\s"'])-(?:%s)(?:=|%s|)(?![\s-])""" % (names, _GAP)


def _argument(number: int) -> bytes:
    """An argument by its place, after any options that have no value."""
    return rb"\A(?:%s-\S+)*(?:%s%s){%d}%s(?!-)" % (_GAP, _GAP, _WORD, number - 1, _GAP)


# A program, and what stands before each secret in the rest of its command.
_CLIENTS = {
    rb"obsutil|ossutil(?:64)?|tosutil|coscli|bcecmd": [_option(rb"[ikt](?![a-z]+\b)")],
    rb"coscmd": [_option(rb"[ast](?![a-z]+\b)")],
    rb"mc (?:alias set|config host add)": [_argument(3), _argument(4)],
    rb"qshell account": [_argument(1), _argument(2)],
    rb"rclone obscure": [_argument(1)],
    rb"mysql(?:dump|admin|import|sh)?|mariadb(?:-dump)?|7za?|unrar": [rb"""(?<=[\s"'])-p(?=\S)"""],
    rb"mongo(?:sh|dump|restore|export|import)?|cntlm|cqlsh|beeline|cypher-shell": [_option(rb"p")],
    rb"sshpass": [rb"\A%s-p(?:%s)?" % (_GAP, _GAP)],
    rb"(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|isula|az|oc) login": [_option(rb"p")],
    rb"(?:redis|valkey)-cli": [_option(rb"a"), rb" (?i:auth) "],
    rb"sqlcmd|ipmitool|mosquitto_[ps]ub|unzip|zip": [_option(rb"P")],
    rb"gsql|gs_dump": [_option(rb"W")],
    rb"ldap(?:search|add|modify|whoami)": [_option(rb"w")],
    rb"sslocal|ss-local": [_option(rb"k")],
    rb"sqlplus|expdp|impdp": [rb"\A(?: -\w+)* \w+/"],
    rb"smbclient|rpcclient": [_option(rb"U|-user") + rb"[^\s%]+%"],
    rb"net use": [rb"/user:\S+ (?!/)"],
    rb"lftp": [_option(rb"u") + rb"[^\s,]+,"],
    rb"htpasswd -\w*b\w*": [_argument(3)],
    rb"(?:wandb|swanlab) login": [
        _option(rb"k"),
        rb"\A(?:%s(?:--host |-h )?(?:-\S+|\S+://\S+))*%s(?=\w*\d)" % (_GAP, _GAP),
    ],
    rb"login ": [rb"\A\S+ password "],  # .netrc
    rb"socks[45] ": [rb"\A\s*[\w.-]+\s+\d+\s+\S+\s+"],  # proxychains.conf
}


def _client_form(program: bytes, leads: list[bytes]) -> Form:
    def find(text: bytes, start: int) -> Iterator[Span]:
        name = re.compile(rb"%s(?:%s)(?:(?<= )|(?![\w.-]))" % (WORD_START, program)).match(text, start)
        command = _COMMAND.match(text, name.end()) if name else None
        if not command:
            return
        for lead in leads:
            for found in re.finditer(lead, command[0]):
                span = value_at(text, command.start() + found.end())
                if span:
                    yield span

    return Form(program, find)


CLIENT_FORMS = [_client_form(program, leads) for program, leads in _CLIENTS.items()]
