"""Loading the files that cinder-volume would load."""

import socket
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg, iniparser

from capacity_reporter.exception import ConfigurationError

_CINDER_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("host", default=socket.gethostname()),
    cfg.StrOpt("cluster"),
    cfg.ListOpt("enabled_backends"),
    cfg.StrOpt("state_path", default="/var/lib/cinder"),
]


def load(arguments: Sequence[str], conf: cfg.ConfigOpts | None = None) -> cfg.ConfigOpts:
    """`arguments` are oslo.config's, such as `--config-file` and `--config-dir`."""
    conf = cfg.ConfigOpts() if conf is None else conf
    conf.register_opts(_CINDER_OPTIONS)
    try:
        conf(
            list(arguments),
            project="cinder",
            prog="capacity-reporter",
            default_config_files=cfg.find_config_files("cinder", "cinder-volume"),
            default_config_dirs=cfg.find_config_dirs("cinder", "cinder-volume"),
        )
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


def value(conf: cfg.ConfigOpts, name: str, group: str | None = None) -> Any:
    """An option's value. Its `$variables` may name any of Cinder's options, unknown to us."""
    while True:
        try:
            return (conf[group] if group else conf)[name]
        except (cfg.NoSuchOptError, cfg.NoSuchGroupError) as error:
            variable = getattr(error, "opt_name", None)
            if not variable or not _adopt(conf, variable, group):
                raise ConfigurationError(
                    f"{name} in [{group or 'DEFAULT'}] uses a $variable that the files do not set; "
                    "set it, or write a literal dollar sign as $$"
                ) from None
        except (cfg.Error, RecursionError) as error:
            raise ConfigurationError(f"{error}; correct {name} in [{group or 'DEFAULT'}]") from None


def _adopt(conf: cfg.ConfigOpts, variable: str, group: str | None) -> bool:
    """Register a variable, and say whether its own section or `[DEFAULT]` gives it a value."""
    if not conf.register_opt(cfg.StrOpt(variable), group):
        return False
    if group and value(conf, variable, group) is None and _adopt(conf, variable, None):
        conf.set_default(variable, value(conf, variable).replace("$", "$$"), group)
    return value(conf, variable, group) is not None
