#!/usr/bin/env bash
# Installs the Helm chart on a real Kubernetes API server, on loopback. There is no node, so no pod runs.
# It needs openssl, and either etcd, kube-apiserver, kubectl and helm, or micromamba to install them into target/.
set -euo pipefail
[[ $# == 1 && -x $1 ]] || { echo "usage: $0 ENGINE" >&2; exit 2; }
engine=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
chart=$root/deploy/chart
# shellcheck source=scripts/servers.sh
source "$root/scripts/servers.sh"

tools=$root/target/kubernetes-1.34
PATH=$PATH:$tools/bin
if ! hash etcd kube-apiserver kubectl helm 2>/dev/null; then
    micromamba create -qy -p "$tools" --override-channels -c conda-forge \
        etcd kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4
fi

# Nothing here may reach a cluster of the user's.
unset "${!HELM_@}" "${!KUBE@}"
export HOME=$work KUBECONFIG=$work/kubeconfig NO_PROXY=127.0.0.1

start_api_server() {
    local address token
    mapfile -t address < <(free_addresses 3)
    etcd --data-dir etcd --listen-client-urls "http://${address[0]}" --advertise-client-urls "http://${address[0]}" \
        --listen-peer-urls "http://${address[1]}" >etcd.log 2>&1 &
    token=$(openssl rand -hex 16)
    echo "$token,tester,1,system:masters" >tokens.csv
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
    kube-apiserver --etcd-servers "http://${address[0]}" --cert-dir certificates --token-auth-file tokens.csv \
        --bind-address 127.0.0.1 --secure-port "${address[2]#*:}" --advertise-address 127.0.0.1 \
        --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 --authorization-mode RBAC \
        --service-account-issuer test --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key >api-server.log 2>&1 &
    cat >kubeconfig <<END
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: speech}}]
users: [{name: test, user: {token: "$token"}}]
clusters: [{name: test, cluster: {server: "https://${address[2]}", certificate-authority: certificates/apiserver.crt}}]
END
    is_ready() { sleep 0.5 && kubectl get --raw /readyz >/dev/null 2>&1; }
    eventually "the API server is ready" is_ready
    kubectl create namespace speech >/dev/null
    kubectl label namespace speech pod-security.kubernetes.io/warn=restricted >/dev/null
}

# Unknown fields, and anything that the "restricted" pod security standard forbids, are errors.
is_accepted() {
    helm template trial "$chart" "$@" | kubectl create --dry-run=server --validate=strict --warnings-as-errors -f -
}

# installs OBJECTS [FLAG…]
installs() {
    helm lint --strict --quiet "$chart" "${@:2}"
    is_accepted "${@:2}" >/dev/null
    helm upgrade --install descant "$chart" "${@:2}" >/dev/null
    note=$(kubectl get configmap,deployment,hpa,pdb,pvc,service -l app.kubernetes.io/instance=descant -o name | wc -l)
    [[ $note == "$1" ]] || fail "the release has $note objects, not $1"
    note+=" objects"
    kubectl get configmap descant -o 'jsonpath={.data.descant\.toml}' >descant.toml
    "$engine" check --config descant.toml >check.log 2>&1 || fail "the engine refuses the chart's deploy file"
}

# refuses REASON FLAG…
refuses() {
    ! is_accepted "${@:2}" >refusal 2>&1 || fail "${*:2} is accepted"
    grep -q "$1" refusal || fail "${*:2} is refused for another reason: $(<refusal)"
}

the_defaults_install() { installs 4; }

every_option_installs() { installs 7 --values "$root/tests/chart-values.yaml"; }

mistakes_are_refused() {
    refuses 'must be less than or equal to cpu limit' --set resources.requests.cpu=8
    refuses 'unknown field' --set affinity.nodeAfinity.x=y
    refuses 'PodSecurity' --set podSecurityContext.runAsUser=0
    refuses "'replica' not allowed\|replica is not allowed" --set replica=3
}

start_api_server
check the_defaults_install
check every_option_installs
check mistakes_are_refused
