# shellcheck shell=bash
# Installs missing Debian packages, for `run` and `.ci/run`.

# For msgla::byte_level_bpe.
# shellcheck disable=SC2034
unicode_packages=(libpcre2-dev libutf8proc-dev)

print_status() {
  printf 'run: %s\n' "$1" >&2
}

# Fails if one of the packages is missing and cannot be installed.
install_packages() {
  local package missing=() as_root=()
  command -v apt-get >/dev/null || return
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || return
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive) # nobody is there to type a password
  fi
  print_status "installing the Debian packages ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  "${apt[@]}" update >&2 </dev/null || true # one dead source need not stop the rest
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# Debian 12's g++ and CMake are too old to install. CMake checks the compiler's version.
require_build_tools() {
  local tool missing=()
  command -v "${CXX:-c++}" >/dev/null || missing+=("GCC 16")
  cmake -P /dev/stdin <<<'cmake_minimum_required(VERSION 4.4)' &>/dev/null || missing+=("CMake 4.4")
  command -v make >/dev/null || install_packages make || missing+=(make)
  for tool in "${missing[@]}"; do print_status "please install $tool"; done
  ((${#missing[@]} == 0)) || exit 1
}
