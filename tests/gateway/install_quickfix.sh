#!/usr/bin/env bash
# Unpacks QuickFIX's example acceptor and its FIX 4.4 dictionary into a folder, for the tests.
# Debian ships the program with its documentation, and only the source release has the dictionary.
set -euo pipefail
mkdir -p "$1"
pip=$(realpath --no-symlinks "$2")
cd "$1"
apt-get download libquickfix17 libquickfix-doc
for package in ./*.deb; do dpkg-deb --extract "$package" debian; done
"$pip" download --quiet --no-deps --no-binary quickfix quickfix==1.16.0
tar --extract --file quickfix-*.tar.gz --wildcards --strip-components 2 '*/spec/FIX44.xml'
cp debian/usr/lib/*/libquickfix.so.17 .
zcat debian/usr/share/doc/libquickfix-doc/examples/executor/C++/.libs/executor.gz >executor.new
rm -r debian ./*.deb quickfix-*.tar.gz
chmod +x executor.new
mv executor.new executor
