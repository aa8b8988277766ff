#!/bin/sh
# Installs the peers under $PEERS, on Debian 12 and as root. It starts no service.
# Usage: PEERS=DIR ./install.sh [etcd zookeeper consul]
set -eu
: "${PEERS:?set PEERS to the directory that receives the peers}"
mkdir -p "$PEERS"
cd "$PEERS"

# apt-get on Debian's newest packages, with lists of its own: the system's set-up is left alone.
newest() {
    mkdir -p sid/lists/partial sid/cache
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >sid/sources.list
    apt-get -qq -o Dir::Etc::sourcelist="$PWD/sid/sources.list" -o Dir::Etc::sourceparts=- \
        -o Dir::State::lists="$PWD/sid/lists" -o Dir::Cache="$PWD/sid/cache" -o APT::Sandbox::User=root "$@"
}

# etcd's client needs these to build.
if ! command -v protoc >/dev/null; then
    apt-get update -qq
    apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
fi
for peer; do
    [ ! -e "$peer" ] || continue
    case $peer in
    etcd) # unpacked rather than installed, because the package would enable a service
        newest update && newest download etcd-server
        dpkg -x etcd-server_*.deb etcd && rm etcd-server_*.deb
        ;;
    zookeeper) # the service is a separate package, zookeeperd
        apt-get install -y --no-install-recommends zookeeper
        mkdir zookeeper
        dpkg -L libzookeeper-java libslf4j-java |
            grep -E '/(zookeeper|zookeeper-jute|slf4j-simple)\.jar$' | xargs -I{} ln -s {} zookeeper/
        ;;
    consul) micromamba create -y -p "$PWD/consul" -c conda-forge consul=1.7.3 ;;
    *) echo "unknown peer: $peer" >&2 && exit 2 ;;
    esac
done
