package main

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// sourceOf gives what a job lists and watches, and an object of its type.
func sourceOf(job string, config *rest.Config) (cache.ListerWatcher, runtime.Object) {
	all := func(client *rest.RESTClient, resource string) cache.ListerWatcher {
		return cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	}
	switch job {
	case "pods", "placements":
		return all(coreClient(config), "pods"), &corev1.Pod{}
	case "secrets":
		return all(coreClient(config), "secrets"), &corev1.Secret{}
	case "widgets":
		return all(widgetClient(config), "widgets"), &Widget{}
	case "pod-metadata":
		return metadataOf(config, "pods"), &metav1.PartialObjectMetadata{}
	case "secret-metadata":
		return metadataOf(config, "secrets"), &metav1.PartialObjectMetadata{}
	}
	log.Fatalf("client-go has no job %q", job)
	return nil, nil
}

// coreClient asks for protobuf, as the generated client does. That one would also link every other API group.
func coreClient(config *rest.Config) *rest.RESTClient {
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	return client(*config, scheme, "/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf)
}

func widgetClient(config *rest.Config) *rest.RESTClient {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "bench.evenkeel.dev", Version: "v1"}
	scheme.AddKnownTypes(version, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, version)
	return client(*config, scheme, "/apis", version, runtime.ContentTypeJSON)
}

func client(config rest.Config, scheme *runtime.Scheme, path string, version schema.GroupVersion, media string) *rest.RESTClient {
	config.APIPath, config.GroupVersion, config.ContentType = path, &version, media
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return must(rest.RESTClientFor(&config))
}

func metadataOf(config *rest.Config, resource string) cache.ListerWatcher {
	objects := metadata.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource(resource))
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, options)
		},
		WatchFuncWithContext: objects.Watch,
	}
}

// Widget is a Pod's content in a custom resource.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Pod corev1.PodSpec `json:"pod"`
	} `json:"spec"`
	Status corev1.PodStatus `json:"status"`
}

// WidgetList is a page of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object {
	twin := &Widget{TypeMeta: w.TypeMeta}
	w.ObjectMeta.DeepCopyInto(&twin.ObjectMeta)
	w.Spec.Pod.DeepCopyInto(&twin.Spec.Pod)
	w.Status.DeepCopyInto(&twin.Status)
	return twin
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	twin := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for i := range l.Items {
		twin.Items = append(twin.Items, *l.Items[i].DeepCopyObject().(*Widget))
	}
	return twin
}
