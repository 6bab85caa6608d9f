"""Every answer, as a pure function of a `Survey`. The commands and `api` share these."""
