// The client-go contestant. It speaks the protocol of ../src/cache.rs.
//
// The setting "trim" drops managedFields and kubectl's copy of the body, and "plain" turns gzip off. The environment
// chooses between lists and streaming lists, and tunes the garbage collector.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("this is a contestant, which takes JOB SETTINGS; run `bench` instead")
	}
	settings := strings.Split(os.Args[2], ",")
	// Not from the kubeconfig, whose loader sends no token over the plain HTTP of the fault proxy.
	config := &rest.Config{
		Host:               os.Getenv("BENCH_SERVER"),
		BearerToken:        os.Getenv("BENCH_TOKEN"),
		TLSClientConfig:    rest.TLSClientConfig{CAFile: os.Getenv("BENCH_AUTHORITY")},
		DisableCompression: slices.Contains(settings, "plain"),
	}
	switch os.Args[1] {
	case "burst":
		load(burst, config)
		return
	case "spread":
		load(spread, config)
		return
	}
	source, example := sourceOf(os.Args[1], config)
	informer := cache.NewSharedIndexInformer(source, example, 0, cache.Indexers{})
	if slices.Contains(settings, "trim") {
		check(informer.SetTransform(trim))
	}
	go informer.RunWithContext(context.Background())
	// WaitForCacheSync looks only every 100 ms.
	<-informer.HasSyncedChecker().Done()
	fmt.Println("ready")

	held := held{store: informer.GetStore(), config: config}
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		verb, arguments, _ := strings.Cut(commands.Text(), " ")
		fmt.Println(held.answer(verb, arguments))
	}
}

func trim(object any) (any, error) {
	if metadata, ok := object.(metav1.Object); ok {
		metadata.SetManagedFields(nil)
		delete(metadata.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	}
	return object, nil
}

// held reads as a lister does, without the deep copy that controller-runtime would make.
type held struct {
	store  cache.Store
	config *rest.Config
	keys   []string
}

func (h *held) answer(verb, arguments string) (sum uint64) {
	key, argument, _ := strings.Cut(arguments, " ")
	switch verb {
	case "keys":
		h.keys = strings.Fields(string(must(os.ReadFile(arguments))))
		return uint64(len(h.store.ListKeys()))
	case "read":
		for _, key := range h.keys {
			sum += fingerprint(h.get(key))
		}
	case "list":
		for _, object := range h.store.List() {
			sum += fingerprint(object)
		}
	case "view":
		for _, object := range h.store.List() {
			pod := object.(*corev1.Pod)
			sum += fnv(pod.Spec.NodeName, pod.Name)
		}
	case "get":
		for range must(strconv.Atoi(argument)) - 1 {
			h.get(key)
		}
		return fingerprint(h.get(key))
	case "await":
		for ; ; time.Sleep(20 * time.Millisecond) {
			object, found, _ := h.store.GetByKey(key)
			if found && object.(metav1.Object).GetResourceVersion() == argument {
				return fingerprint(object)
			}
		}
	case "use":
		secret, whole := h.get(key).(*corev1.Secret)
		if !whole {
			secret = &corev1.Secret{}
			namespace, name, _ := strings.Cut(key, "/")
			request := coreClient(h.config).Get().Namespace(namespace).Resource("secrets").Name(name)
			check(request.Do(context.Background()).Into(secret))
		}
		for _, value := range secret.Data {
			sum += uint64(len(value))
		}
	default:
		log.Fatalf("there is no command %q", verb)
	}
	return sum
}

func (h *held) get(key string) any {
	object, found, err := h.store.GetByKey(key)
	if !found {
		check(errors.Join(fmt.Errorf("%s is missing from the cache", key), err))
	}
	return object
}

// fingerprint stands for the version, and for a value that is this object's alone.
func fingerprint(object any) uint64 {
	metadata := object.(metav1.Object)
	mark := string(metadata.GetUID())
	switch object := object.(type) {
	case *corev1.Pod:
		// A pending Pod has no container.
		if all := object.Status.ContainerStatuses; len(all) > 0 && all[0].ContainerID != "" {
			mark = all[0].ContainerID
		}
	case *Widget:
		mark = object.Status.ContainerStatuses[0].ContainerID
	}
	return fnv(metadata.GetResourceVersion(), mark)
}

// fnv is FNV-1a of all of one text and the end of another.
func fnv(whole, mark string) uint64 {
	hash := uint64(0xcbf29ce484222325)
	for _, text := range [...]string{whole, mark[max(len(mark)-12, 0):]} {
		for i := range len(text) {
			hash = (hash ^ uint64(text[i])) * 0x100000001b3
		}
	}
	return hash
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
