package commprom_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/comm/commprom"
)

func ExampleNewCollector() {
	ctx := context.Background()
	c, err := comm.Join(ctx, comm.Config{}) // a program would call comm.Init
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(commprom.NewCollector(c))
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()

	if err := comm.Barrier(ctx, c); err != nil {
		log.Fatal(err)
	}

	scrape, err := http.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer scrape.Body.Close()
	page, _ := io.ReadAll(scrape.Body)
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, "goccl_calls_total") {
			fmt.Print(line)
		}
	}
	// Output: goccl_calls_total{op="Barrier",rank="0"} 1
}
