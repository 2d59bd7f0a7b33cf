// First asks the model of `betahat demo` for one prediction.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"betahat.invalid/betahat"
)

func main() {
	client, err := betahat.NewClient(os.Getenv("BETAHAT_ADDRESS"), betahat.Config{})
	check(err)
	defer client.Close()
	tumour := betahat.Columns{"radius": []float64{15.2}, "texture": []float64{22.5}, "compactness": []float64{0.11}}
	prediction, err := client.Predict(context.Background(), "breast-cancer", tumour, betahat.PredictOptions{})
	check(err)
	risk, err := prediction.Rows[0].Number("mean")
	check(err)
	fmt.Printf("%s %s %.4f\n", prediction.Ref, prediction.Rows[0].Status, risk)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
