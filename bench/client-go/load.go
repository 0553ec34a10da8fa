package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
)

// load does a job of ../src/loads.rs with no limit on requests a second, and answers `sum` as ../src/tally.rs does.
func load(job func(*rest.RESTClient, string) uint64, config *rest.Config) {
	config.QPS = -1
	sum := job(coreClient(config), os.Args[3])
	fmt.Println("ready")
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		fmt.Println(sum)
	}
}

// burst applies 2,000 ConfigMaps at once.
func burst(client *rest.RESTClient, namespace string) uint64 {
	// An operator's caches would have opened a connection by now. With none, each request would dial its own.
	check(client.Get().Namespace(namespace).Resource("configmaps").Do(context.Background()).Error())
	var all sync.WaitGroup
	var applied atomic.Uint64
	for number := range 2000 {
		all.Go(func() {
			name := "child-" + strconv.Itoa(number)
			body := `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"` + name + `"},"data":{"value":"x"}}`
			// A busy server drops some of the further connections that client-go dials.
			check(retry.OnError(retry.DefaultBackoff, func(error) bool { return true }, func() error {
				request := client.Patch(types.ApplyPatchType).Namespace(namespace).Resource("configmaps").Name(name)
				return request.Param("fieldManager", "bench").Body([]byte(body)).Do(context.Background()).Error()
			}))
			applied.Add(1)
		})
	}
	all.Wait()
	return applied.Load()
}

// spread caches four kinds in each of the namespaces, and reads one object of each.
func spread(client *rest.RESTClient, namespaces string) (sum uint64) {
	kinds := map[string]runtime.Object{
		"configmaps":      &corev1.ConfigMap{},
		"secrets":         &corev1.Secret{},
		"services":        &corev1.Service{},
		"serviceaccounts": &corev1.ServiceAccount{},
	}
	informers := map[cache.SharedInformer]string{}
	for _, namespace := range strings.Split(namespaces, ",") {
		for resource, example := range kinds {
			source := cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())
			informer := cache.NewSharedInformer(source, example, 0)
			go informer.RunWithContext(context.Background())
			informers[informer] = namespace + "/spread"
		}
	}
	for informer, key := range informers {
		<-informer.HasSyncedChecker().Done()
		sum += fingerprint((&held{store: informer.GetStore()}).get(key))
	}
	return sum
}
