# shellcheck shell=bash

# need DEBIAN_PACKAGE COMMAND...: installs the package unless the command succeeds.
need() {
  local package=$1
  shift
  "$@" >/dev/null 2>&1 && return
  local sudo=()
  [ "$(id -u)" -eq 0 ] || sudo=(sudo -n)
  if command -v apt-get >/dev/null && "${sudo[@]}" apt-get update -qq; then
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$package" >/dev/null || true
  fi
  "$@" >/dev/null 2>&1 && return
  echo "The tests need '$*' to work. On Debian and Ubuntu, install $package." >&2
  exit 1
}
