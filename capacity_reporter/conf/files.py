"""Loading the files that cinder-volume would load."""

import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oslo_config import cfg, iniparser
from oslo_utils import netutils

from capacity_reporter.exception import ConfigurationError

_CINDER_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("host", default=socket.gethostname()),
    cfg.StrOpt("cluster"),
    cfg.ListOpt("enabled_backends"),
    cfg.StrOpt("state_path", default="/var/lib/cinder"),
]
# Options that files use as `$variables` without setting them.
_CINDER_DEFAULTS: dict[str, Callable[[], str]] = {
    "my_ip": netutils.get_my_ipv4,
    "storage_availability_zone": lambda: "nova",
}


def load(arguments: Sequence[str], conf: cfg.ConfigOpts | None = None) -> cfg.ConfigOpts:
    """`arguments` are oslo.config's, such as `--config-file` and `--config-dir`."""
    conf = cfg.ConfigOpts() if conf is None else conf
    conf.register_opts(_CINDER_OPTIONS)
    try:
        _parse(conf, arguments)
    except (cfg.ConfigFilesNotFoundError, cfg.ConfigDirNotFoundError) as error:
        raise ConfigurationError(f"{error}; give the path that cinder-volume is given") from None
    except cfg.ConfigFilesPermissionDeniedError as error:
        raise ConfigurationError(f"{error} (permission denied); run as the cinder user") from None
    except cfg.ConfigFileParseError as error:
        # The error quotes the line, which may hold a password.
        cause = error.__context__
        where = (
            f"line {cause.lineno}: {cause.msg}" if isinstance(cause, iniparser.ParseError) else ""
        )
        raise ConfigurationError(
            f"{error.config_file} does not parse ({where}); correct it, and save it as UTF-8 "
            "with no byte order mark"
        ) from None
    except UnicodeError:
        raise ConfigurationError(
            "a configuration file cannot be decoded; save it as UTF-8, and use a UTF-8 locale"
        ) from None
    except (OSError, cfg.Error) as error:
        raise ConfigurationError(f"cannot load the configuration ({error}); correct it") from None
    return conf


def _parse(conf: cfg.ConfigOpts, arguments: Sequence[str]) -> None:
    """Options that are flags too, such as `log_dir`, have their `$variables` read at once."""
    variables = []
    while True:
        try:
            conf(
                list(arguments),
                project="cinder",
                prog="capacity-reporter",
                default_config_files=cfg.find_config_files("cinder", "cinder-volume"),
                default_config_dirs=cfg.find_config_dirs("cinder", "cinder-volume"),
            )
            break
        except cfg.NoSuchOptError as error:
            if not _register_variable(conf, error.opt_name, None):
                raise
            variables.append(error.opt_name)
    if any(value(conf, variable) is None for variable in variables):
        raise _unset_variable("a log option")
    resolve(conf, list(conf))


def missing(conf: cfg.ConfigOpts, what: str) -> ConfigurationError:
    """The error for a setting that the files lack, or for there being no files."""
    if not conf.config_file and not conf.config_dir:
        what = "no configuration file was given, and there is none in /etc/cinder"
    return ConfigurationError(f"{what}; give cinder-volume's own cinder.conf as --config-file")


def value(conf: cfg.ConfigOpts, name: str, group: str | None = None) -> Any:
    """An option's value. Its `$variables` may name any of Cinder's options, unknown to us."""
    where = f"{name} in [{group or 'DEFAULT'}]"
    while True:
        try:
            return (conf[group] if group else conf)[name]
        except (cfg.Error, RecursionError) as raised:
            # In `[DEFAULT]`, oslo.config turns most errors into one about the option itself.
            is_masked = getattr(raised, "opt_name", None) == name
            error = (raised.__context__ or raised) if is_masked else raised
        if isinstance(error, cfg.NoSuchGroupError):
            conf.register_group(cfg.OptGroup(error.group_name))
        elif not isinstance(error, cfg.NoSuchOptError):
            # The error quotes the value.
            cause = "it is not valid" if name == "transport_url" else error
            raise ConfigurationError(f"{cause}; correct {where}")
        elif not _adopt(conf, error.opt_name, group):
            raise _unset_variable(where)


def resolve(conf: cfg.ConfigOpts, names: Iterable[str], group: str | None = None) -> None:
    """Make known the `$variables` of options that a library will read for itself."""
    for name in names:
        value(conf, name, group)


def _unset_variable(where: str) -> ConfigurationError:
    return ConfigurationError(
        f"{where} uses a $variable that the files do not set; set it, or write a literal dollar "
        "sign as $$"
    )


def _adopt(conf: cfg.ConfigOpts, variable: str, group: str | None) -> bool:
    """Register a variable, and say whether its own section or `[DEFAULT]` gives it a value."""
    if "." in variable:
        group, variable = variable.split(".", 1)
    if not _register_variable(conf, variable, group):
        return False
    if group and value(conf, variable, group) is None and _adopt(conf, variable, None):
        # A default's variables are read from `[DEFAULT]`, and read anew after a reload.
        conf.set_default(variable, f"${variable}", group)
    return value(conf, variable, group) is not None


def _register_variable(conf: cfg.ConfigOpts, variable: str, group: str | None) -> bool:
    default = None if group else _CINDER_DEFAULTS.get(variable)
    return bool(conf.register_opt(cfg.StrOpt(variable, default=default and default()), group))
