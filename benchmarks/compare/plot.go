package main

import (
	"errors"
	"image/color"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

const (
	plotColumns             = 2
	panelWidth, panelHeight = 13 * vg.Centimeter, 6.5 * vg.Centimeter
)

// writePlot draws a panel for each row that has several sizes. It shows each
// contestant's speed relative to goccl's, since times over six orders of
// magnitude would hide a factor of two.
func writePlot(path string, results Results) error {
	var panels []*plot.Plot
	var names []string // in the order of their colours
	for _, r := range results.Rows {
		if ours := r.entry(subject); ours != nil && len(ours.Cells) > 1 {
			p, err := panel(r, &names)
			if err != nil {
				return err
			}
			panels = append(panels, p)
		}
	}
	if len(panels) == 0 {
		return removeIfPresent(path)
	}
	columns := min(plotColumns, len(panels))
	tiles := draw.Tiles{Cols: columns, Rows: (len(panels) + columns - 1) / columns, PadX: 12, PadY: 12, PadTop: 6, PadBottom: 6, PadLeft: 6, PadRight: 6}
	image := vgimg.NewWith(vgimg.UseWH(vg.Length(tiles.Cols)*panelWidth, vg.Length(tiles.Rows)*panelHeight), vgimg.UseDPI(120))
	for i, p := range panels {
		p.Draw(tiles.At(draw.New(image), i%columns, i/columns))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}

// removeIfPresent keeps an earlier run's plot from passing for this one's.
func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func panel(r RowResult, names *[]string) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = r.Title, "speed, with goccl as 1"
	p.Legend.Top, p.Legend.TextStyle.Font.Size = true, 9
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 225}
	p.Add(grid)
	for _, e := range r.Entries {
		var speeds plotter.XYs
		for x, size := range r.Sizes {
			if c, ours := e.cell(size), r.entry(subject).cell(size); c != nil && ours != nil {
				speeds = append(speeds, plotter.XY{X: float64(x), Y: ours.TimeUs / c.TimeUs})
			}
		}
		if len(speeds) == 0 {
			continue
		}
		line, points, err := plotter.NewLinePoints(speeds)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(*names, e.Name) {
			*names = append(*names, e.Name)
		}
		style := slices.Index(*names, e.Name)
		line.Color, line.Width = plotutil.DarkColors[style%len(plotutil.DarkColors)], 1.5
		points.Color, points.Shape = line.Color, plotutil.Shape(style)
		p.Add(line, points)
		p.Legend.Add(e.Name, line, points)
	}
	var labels []string
	for _, size := range r.Sizes {
		labels = append(labels, sizeName(size))
	}
	p.NominalX(labels...)
	p.X.Max = float64(len(labels)-1) * 1.3 // room for the legend
	p.Y.Min, p.Y.Max = 0, math.Max(p.Y.Max, 1)*1.1
	return p, nil
}
