// The index of main.go, for aggregate.Compile or `etl run --aggregate`.
map('Orders', order => {
    const products = [...new Set(order.Lines.map(line => line.Product))]
    return products.map(product => ({
        Product: product,
        Orders: 1,
        With: products.filter(other => other !== product).map(other => ({ Product: other, Orders: 1 })),
    }))
})

groupBy(entry => entry.Product).aggregate(g => {
    const shared = new Map()
    for (const entry of g.values) {
        for (const other of entry.With) {
            shared.set(other.Product, (shared.get(other.Product) ?? 0) + other.Orders)
        }
    }
    return {
        Product: g.key,
        Orders: g.values.reduce((sum, entry) => sum + entry.Orders, 0),
        With: [...shared].map(([Product, Orders]) => ({ Product, Orders })).sort((a, b) => b.Orders - a.Orders),
    }
})
